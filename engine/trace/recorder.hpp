#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>

#include "core/group_state.hpp"
#include "trace/metrics_registry.hpp"
#include "trace/record_ring.hpp"

namespace tutti::trace {

/// One job's flight recorder: a ring of the works that ended most recently. Pending works are read
/// from their groups on demand, so each work costs one write. Needs the runtime's lock.
class Recorder final : public core::WorkObserver {
 public:
  enum class Depth : bool { summary, whole };

  Recorder(std::shared_ptr<MetricsRegistry> metrics_registry,
           std::function<void(const core::ErrorInfo&)> on_failure);

  void note_start(core::WorkState& work) override;
  void note_end(core::WorkState& work, core::TimePoint now) override;
  void note_failure(const core::GroupState& group) override;
  /// Keeps a record of the group, since entries in the ring may still refer to it.
  void note_closed(const core::GroupState& group);

  /// Fills in the times, groups and entries. `summary` has only what a diagnosis needs. `whole` has
  /// only pending works: the caller adds the ended ones by decoding a copy of `ring()`.
  void take(Snapshot& snapshot, std::span<const core::GroupState* const> open, Depth depth) const;
  [[nodiscard]] const RecordRing& ring() const noexcept { return ring_; }
  [[nodiscard]] Entry describe_pending(const core::WorkState& work) const;

 private:
  void note_plain_end(const core::WorkState& work, core::TimePoint now);
  [[gnu::noinline]] void note_any_end(const core::WorkState& work, core::TimePoint now);
  void note_wait(core::TimePoint start, core::TimePoint end);
  static void fill_common(PackedRecord& record, const core::WorkState& work);
  /// Returns the work's size in bytes, for the metrics.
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
