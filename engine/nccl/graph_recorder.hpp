#pragma once

#include <memory>
#include <vector>

#include "nccl/device.hpp"

namespace tutti::nccl {

/// Records a group's calls in CUDA graphs, and replays them. Needs the runtime's lock.
///
/// A graph may hold the calls of several groups. Its replay is a work of one of them. Each other
/// group gets a companion: a work that numbers and checks that group's calls, and that ends by the
/// replay's event.
class GraphRecorder {
 public:
  explicit GraphRecorder(DeviceBackend& backend);

  /// The graph that `stream` is capturing. Sets `fault` if there is none.
  std::shared_ptr<Graph> find_capture(core::Lock& lock, StreamHandle stream,
                                      core::MaybeError& fault);
  /// The work's stream has turned out to be capturing, so its calls go into that graph.
  void convert_to_capture(core::WorkState& work, std::uint64_t id);
  /// Adds a captured or planned work to its graph. The work has the queue's turn.
  void record(core::Lock& lock, core::WorkState& work);
  /// Submits a replay, with the calls of the Replayable that is the work's value.
  void replay(core::Lock& lock, core::WorkState& work, Executable executable);
  void start_companions(core::Lock& lock, core::WorkState& replay);
  /// Fails the other groups of the graphs that this failed group is replaying.
  void fail_graph_groups();

  /// Destroys the plan on the blocking pool. Needs no lock.
  void destroy_plan_soon(std::shared_ptr<Graph> plan);
  /// No other thread may be using the communicator.
  void destroy_plans(core::Lock& lock);
  /// Drops the owners of the plans' buffers, once the GPU has no more use for them.
  void release_plans();

 private:
  Status record_plan(const core::WorkState& work, Executable& executable);
  void destroy_plan(core::Lock& lock, Graph& plan);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  std::vector<std::shared_ptr<Graph>> plans_;
};

}  // namespace tutti::nccl
