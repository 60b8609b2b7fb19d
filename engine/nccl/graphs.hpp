#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/group_state.hpp"
#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

class Device;

/// What tutti has put into one CUDA graph: a caller's, or a Plan's. Needs the runtime's lock.
struct Graph {
  /// One group's calls, in the order in which they were captured.
  struct Part {
    std::weak_ptr<core::GroupState> group;
    std::vector<core::Call> calls;
    std::vector<core::Block> blocks;
    std::string first;  ///< "all_reduce on 'world' from step.cpp:41".
  };

  /// Takes the work's calls, and its owners.
  void record(core::WorkState& work);
  [[nodiscard]] const Part* part_of(const core::GroupState& group) const;
  [[nodiscard]] bool involves_others_than(const core::GroupState& group) const {
    return parts.size() > (part_of(group) != nullptr ? 1U : 0U);
  }

  std::vector<Part> parts;
  std::vector<std::shared_ptr<const void>> owners;
  bool alive = true;
  bool has_run = false;             ///< If so it is uploaded, and launches quickly.
  Executable executable = nullptr;  ///< A plan's, until that is destroyed.
};

/// What a Capture or a Plan refers to, and each of its replays.
struct Replayable {
  Replayable(std::shared_ptr<core::GroupState> group, std::shared_ptr<Graph> graph, bool is_plan)
      : group(std::move(group)), graph(std::move(graph)), is_plan(is_plan) {}
  Replayable(const Replayable&) = delete;
  Replayable& operator=(const Replayable&) = delete;
  /// If it is a plan, destroys that in the background. It takes no lock.
  ~Replayable();

  std::shared_ptr<core::GroupState> group;
  std::shared_ptr<Graph> graph;
  bool is_plan;
};

/// `work` must be a replay or a companion.
inline const Replayable& replayable_of(const core::WorkState& work) {
  return *static_cast<const Replayable*>(work.value.get());
}

inline Graph& graph_of(const core::WorkState& replay) { return *replayable_of(replay).graph; }

/// The callers' graphs that are alive, by the id of their capture. Needs the runtime's lock.
class LiveGraphs {
 public:
  /// The graph of an active capture. If it is new, `watch` must follow.
  std::shared_ptr<Graph> of_capture(std::uint64_t id, bool& is_new);
  /// Asks CUDA to report when that graph is destroyed. Needs a ContextGuard, and not the lock.
  static Status watch(const std::shared_ptr<Device>& device, std::uint64_t id, StreamHandle stream);

  [[nodiscard]] bool holds(const core::GroupState& group) const;
  /// Says which graph keeps NCCL from freeing the group's communicator, and what to do; or nothing.
  [[nodiscard]] std::string hold_on(const core::GroupState& group) const;

 private:
  void on_graph_destroyed(const std::shared_ptr<Device>& device, std::uint64_t id);

  std::map<std::uint64_t, std::shared_ptr<Graph>> graphs_;
};

}  // namespace tutti::nccl
