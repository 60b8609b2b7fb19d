#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/group_state.hpp"
#include "core/util/reactor.hpp"

namespace tutti::job {

class Job;

/// Unblocks the ranks that cannot join a recovery, because they wait for a rank that is already in
/// `recover`: in another group, or for a message in the same one. Needs the runtime's lock.
///
/// While the recovery of a group that has failed or lost a rank waits for this rank, this rank
/// announces the calls that block it. If a recovering rank has not done its part in such a call, it
/// fails the call's group with the recovery's cause. The world group is failed in this way only by
/// its own recovery.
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
  /// When each recovery's window ends, by group.
  std::map<std::uint64_t, core::TimePoint> windows_;
  std::uint32_t checks_ = 0;
};

}  // namespace tutti::job
