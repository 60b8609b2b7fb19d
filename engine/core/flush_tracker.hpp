#pragma once

#include "core/work_state.hpp"

namespace tutti::core {

/// A group's pending flushes. Each ends once all operations started before it have ended, and
/// reports one error for all of them. Needs the runtime's lock.
class FlushTracker {
 public:
  explicit FlushTracker(const GroupState& group) : group_(group) {}

  [[nodiscard]] bool empty() const noexcept { return flushes_.empty(); }

  /// Makes `flush` pending. It ends at once if no operation is pending.
  void add(WorkState& flush);
  /// Ends the flushes that have no earlier operation left to wait for.
  void finish_ready();

  /// Passes the error of a failed operation to the flushes that wait for it.
  void note_failed(const WorkState& work);
  /// Keeps the error of a failed operation whose handle is gone, for the next flush to report.
  void keep_for_next(const WorkState& work);

 private:
  const GroupState& group_;
  List<WorkState, InGroup> flushes_;
  Error unseen_;  ///< The first error kept for the next flush. Later ones count as seen.
  bool warned_of_unseen_ = false;
};

}  // namespace tutti::core
