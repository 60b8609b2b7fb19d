#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/group_state.hpp"
#include "core/util/reactor.hpp"

namespace tutti::job {

class Job;

/// Frees the ranks that cannot follow a recovery, because they wait for a rank that is in `recover`
/// already: in another group, or for a message in that one. Needs the runtime's lock.
///
/// While the recovery of a group that has failed or lost a rank waits for this rank, it names the
/// calls that hold it up. A rank in that recovery that has not done its part in one fails that
/// group, with the same cause. The world group is nobody's child, so only its own recovery does
/// that.
class RecoveryWaits {
 public:
  explicit RecoveryWaits(Job& job) : job_(job) {}

  /// A timer that calls `check`.
  void attach(std::unique_ptr<core::Timer> timer) { timer_ = std::move(timer); }
  /// Another rank has called `recover` on the group.
  void note_recovery(std::uint64_t group, core::Duration window);
  void check();
  /// World rank `waiter` is held up in that call of the group `id`.
  void on_call_awaited(int waiter, std::uint64_t id, const core::CallId& call);

 private:
  void announce_waits(const core::GroupState& group, bool loop_blocked);

  Job& job_;
  std::unique_ptr<core::Timer> timer_;
  std::map<std::uint64_t, core::TimePoint> windows_;  ///< Their ends, by group.
  std::uint32_t checks_ = 0;
};

}  // namespace tutti::job
