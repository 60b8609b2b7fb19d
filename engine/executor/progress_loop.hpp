#pragma once

#include <memory>

#include "core/util/reactor.hpp"
#include "core/util/task.hpp"
#include "executor/poll_set.hpp"
#include "executor/spin_policy.hpp"
#include "executor/watchdog.hpp"

namespace tutti::executor {

/// Polls on the engine's executor, in short turns: a bounded spin, then sleeps that grow with the
/// wait, and nothing when nothing is pending.
class ProgressLoop {
 public:
  ProgressLoop(core::Runtime& runtime, PollSet& poll_set, Watchdog& watchdog)
      : runtime_(runtime), poll_set_(poll_set), watchdog_(watchdog) {}

  // All but `turn` need the runtime's lock.

  /// One timer must call `turn`, and the other `end_sleep`.
  void attach(std::unique_ptr<core::Timer> turn, std::unique_ptr<core::Timer> sleep);
  void detach();
  void wake() {
    woken_ = true;
    if (!runtime_.loop_stands_by || !runtime_.can_leave_to_caller()) end_sleep();
  }
  void end_sleep() {
    runtime_.loop_stands_by = false;
    if (!posted_ && lock_ == nullptr) post_turn();
  }
  /// Since when the loop has been waiting for the executor to run it, or `never`.
  [[nodiscard]] core::TimePoint runnable_since() const noexcept { return runnable_since_; }

  /// Takes the lock itself, and may run handlers.
  void turn();

 private:
  void post_turn();
  core::Task run();
  std::suspend_always sleep_until(core::TimePoint time);
  std::suspend_always next_turn();
  std::suspend_always stand_by();
  core::Activity poll();
  [[nodiscard]] core::Duration spin_for(core::Activity activity) const;
  /// Returns true if it holds the lock again, as it does except in a forked child.
  bool run_handlers(core::Lock& lock);

  core::Runtime& runtime_;
  PollSet& poll_set_;
  Watchdog& watchdog_;
  std::unique_ptr<core::Timer> turn_;
  std::unique_ptr<core::Timer> sleep_timer_;
  core::Lock* lock_ = nullptr;  ///< While the task runs.
  bool posted_ = false;
  bool sleeping_ = false;
  bool woken_ = false;
  bool detached_ = false;
  core::TimePoint now_;  ///< As last read.
  core::TimePoint turn_ends_;
  SpinPolicy spin_;
  core::TimePoint runnable_since_ = core::never;
  core::Task task_ = run();
};

}  // namespace tutti::executor
