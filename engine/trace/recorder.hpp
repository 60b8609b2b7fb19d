#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "core/group_state.hpp"
#include "trace/meters.hpp"
#include "trace/snapshot.hpp"

namespace tutti::trace {

/// One job's flight recorder: a ring of the works that ended last. Those that are pending it reads
/// from their groups, so a work costs one write. Needs the runtime's lock.
class Recorder final : public core::Witness {
 public:
  static constexpr std::size_t capacity = 2048;
  enum class Depth : bool { glance, whole };

  Recorder(std::shared_ptr<Meters> meters, std::function<void(const core::Cause&)> on_failure);
  virtual ~Recorder() = default;

  void note_start(core::WorkState& work) override;
  void note_end(core::WorkState& work) override;
  void note_failure(const core::GroupState& group) override;
  /// Keeps what its entries refer to.
  void note_closed(const core::GroupState& group);

  /// Fills in the times, groups and entries. A glance has only what a diagnosis needs.
  void take(Snapshot& snapshot, std::span<const core::GroupState* const> open, Depth depth) const;
  [[nodiscard]] Entry describe_pending(const core::WorkState& work) const;

 private:
  struct Mark {
    core::Signature signature;
    std::uint64_t group;
    const char* name;
    std::source_location where;
    std::uint64_t in_bytes;
    std::uint64_t out_bytes;
    core::TimePoint start;
    core::TimePoint end;
    std::int32_t peer;
    std::uint32_t calls;
    Memory memory;
    std::uint8_t error;  ///< An Errc, or 0.
    std::uint8_t label_size;
    bool started;
    bool awaited;
  };
  using Label = std::array<char, core::WorkState::max_label>;

  /// Returns the bytes that the work counts with.
  static std::uint64_t fill(Mark& mark, const core::WorkState& work, core::TimePoint now);
  [[nodiscard]] Entry entry_of(const Mark& mark, std::string_view label) const;
  void add_pending(Snapshot& snapshot, const core::GroupState& group, Depth depth) const;

  std::shared_ptr<Meters> meters_;
  std::function<void(const core::Cause&)> on_failure_;
  core::TimePoint origin_ = core::Clock::now();
  // Apart, so that works with no label touch less of the cache.
  std::vector<Mark> marks_{capacity};
  std::vector<Label> labels_{capacity};
  std::uint64_t recorded_ = 0;
  core::Duration waited_{};
  core::TimePoint waited_until_;
  std::deque<GroupRecord> closed_;
};

}  // namespace tutti::trace
