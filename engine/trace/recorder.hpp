#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "core/group_state.hpp"
#include "trace/metrics_registry.hpp"
#include "trace/record_ring.hpp"

namespace tutti::trace {

/// One job's flight recorder: a ring of the works that ended last. Those that are pending it reads
/// from their groups, so a work costs one write. Needs the runtime's lock.
class Recorder final : public core::WorkObserver {
 public:
  enum class Depth : bool { summary, whole };

  Recorder(std::shared_ptr<MetricsRegistry> metrics_registry,
           std::function<void(const core::ErrorInfo&)> on_failure);

  void note_start(core::WorkState& work) override;
  void note_end(core::WorkState& work, core::TimePoint now) override;
  void note_failure(const core::GroupState& group) override;
  /// Keeps what its entries refer to.
  void note_closed(const core::GroupState& group);

  /// Fills in the times, groups and entries. A glance has only what a diagnosis needs. For the
  /// whole, the works that have ended are left on the tape.
  void take(Snapshot& snapshot, std::span<const core::GroupState* const> open, Depth depth) const;
  [[nodiscard]] const RecordRing& ring() const noexcept { return ring_; }
  [[nodiscard]] Entry describe_pending(const core::WorkState& work) const;

 private:
  /// Returns the bytes that the work counts with.
  static std::uint64_t fill(PackedRecord& record, const core::WorkState& work, core::TimePoint now);
  void add_pending(Snapshot& snapshot, const core::GroupState& group, Depth depth) const;

  std::shared_ptr<MetricsRegistry> metrics_registry_;
  std::function<void(const core::ErrorInfo&)> on_failure_;
  RecordRing ring_;
  core::Duration waited_{};
  core::TimePoint waited_until_;
  std::deque<GroupRecord> closed_;
};

}  // namespace tutti::trace
