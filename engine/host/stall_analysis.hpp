#pragma once

#include <chrono>
#include <vector>

#include "core/group_state.hpp"
#include "host/schedule_executor.hpp"

namespace tutti::host {

/// How long a failing work waits for another rank to report a more precise cause.
inline constexpr core::Duration report_grace = std::chrono::seconds(1);

/// Finds out what a pending host work is waiting for, and whether it can still finish.
/// It must not be used once the group has failed or closed, since the matcher may be gone by then.
class StallAnalysis {
 public:
  StallAnalysis(const core::GroupState& group, Matcher& matcher, const ScheduleExecutor& executor)
      : group_(group), matcher_(matcher), executor_(executor) {}

  /// Adds the ranks that `work` is waiting for to the culprits and the text of `cause`.
  void explain(const core::WorkState& work, core::ErrorInfo& cause) const;
  /// Returns an error if `work` can never finish because a rank has left. If its link to such a
  /// rank is broken, also moves its deadline up to `report_grace` from now.
  [[nodiscard]] core::MaybeError check(core::WorkState& work) const;

 private:
  [[nodiscard]] std::vector<const Transfer*> open_transfers(const core::WorkState& work) const;
  [[nodiscard]] bool was_not_received(const Transfer& send) const;
  [[nodiscard]] core::MaybeError can_never_match(const Transfer& receive) const;

  const core::GroupState& group_;
  Matcher& matcher_;
  const ScheduleExecutor& executor_;
};

}  // namespace tutti::host
