#pragma once

#include <memory>
#include <string>

#include "core/lock.hpp"
#include "core/util/reactor.hpp"

namespace tutti::lifecycle {

class EngineState;

/// Enforces deadlines from another thread when the loop does not, and reports what is stuck. The
/// loop may be blocked behind the very collective that has to be stopped. Needs the runtime's lock.
class FallbackWatchdog {
 public:
  FallbackWatchdog(EngineState& engine, core::Reactor& reactor);

  void expect(core::TimePoint deadline);
  /// Until no shutdown is pending, runs the lifecycle tasks from here whenever the loop is blocked.
  void follow_tasks();
  void note_failure();

 private:
  void check_deadlines(core::Lock& lock);
  void plan_check_in();
  void poll_tasks(core::Lock& lock);
  void watch_last_failure();
  void check_stuck_calls(core::Lock& lock);
  [[nodiscard]] std::string why_loop_is_late() const;

  EngineState& engine_;
  core::Runtime& runtime_;
  std::unique_ptr<core::Timer> deadlines_;
  std::unique_ptr<core::Timer> check_in_;
  std::unique_ptr<core::Timer> task_timer_;
  std::unique_ptr<core::Timer> stuck_calls_;
  core::TimePoint expected_ = core::never;
  core::TimePoint polled_for_ = core::TimePoint::min();  ///< Deadlines up to this have had a poll.
  core::Duration timeout_;
  int steps_left_ = 0;  ///< Until it looks for what `watched_failure_` has left stuck.
  core::TimePoint watched_failure_;
  core::TimePoint last_failure_;
};

}  // namespace tutti::lifecycle
