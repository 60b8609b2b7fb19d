#include "lifecycle/fallback_watchdog.hpp"

#include <algorithm>

#include "control/launch/exit_codes.hpp"
#include "core/cancellation.hpp"
#include "lifecycle/engine_state.hpp"
#include "os/exit_guard.hpp"

namespace tutti::lifecycle {
namespace {

using namespace std::chrono_literals;
using core::Lock;
using core::TimePoint;

/// How long the loop gets to act on a deadline, and then how long the blocking pool gets to poll
/// the GPU.
constexpr core::Duration overdue = 20ms;
constexpr core::Duration warn_when_stuck = 5s;
/// The wait is counted in steps, so that a process that is stopped for long loses only one.
constexpr int steps_in_timeout = 8;

}  // namespace

FallbackWatchdog::FallbackWatchdog(EngineState& engine, core::Reactor& reactor)
    : engine_(engine),
      runtime_(engine.runtime()),
      deadlines_(reactor.make_timer(engine.locked([this](Lock& lock) { check_deadlines(lock); }))),
      check_in_(reactor.make_timer(engine.locked([this](Lock&) { plan_check_in(); }))),
      task_timer_(reactor.make_timer(engine.locked([this](Lock& lock) { poll_tasks(lock); }))),
      stuck_calls_(
          reactor.make_timer(engine.locked([this](Lock& lock) { check_stuck_calls(lock); }))),
      timeout_(runtime_.options().exit_when_stuck.value_or(warn_when_stuck)) {}

void FallbackWatchdog::expect(TimePoint deadline) {
  if (deadline >= expected_) return;
  expected_ = deadline;
  deadlines_->set(core::after(deadline, overdue));
  plan_check_in();
}

// A pause of the process is measured from a missed check-in, so that comes well before a deadline.
void FallbackWatchdog::plan_check_in() {
  runtime_.discount_pause();
  const TimePoint now = core::Clock::now();
  const TimePoint deadline = std::min(expected_, runtime_.next_deadline());
  const TimePoint due = deadline == core::never
                            ? core::never
                            : now + std::clamp<core::Duration>((deadline - now) / 4, overdue, 1s);
  runtime_.expect_check_in(due);
  due == core::never ? check_in_->cancel() : check_in_->set(due);
}

void FallbackWatchdog::check_deadlines(Lock& lock) {
  const TimePoint now = core::Clock::now();
  core::expire(runtime_, polled_for_, why_loop_is_late());
  engine_.task_scheduler().poll(lock);
  expected_ = core::never;
  if (runtime_.next_deadline() > now - overdue) return expect(runtime_.next_deadline());
  // A work that has finished while the loop was blocked is not late.
  if (engine_.device()) engine_.device()->poll_without_loop();
  polled_for_ = now - overdue;
  expected_ = polled_for_;
  deadlines_->set(now + overdue);
}

std::string FallbackWatchdog::why_loop_is_late() const {
  const TimePoint since = engine_.progress().runnable_since();
  const std::string call = engine_.device() ? engine_.device()->call_in_progress() : "";
  if (!call.empty()) return core::format("; a thread there is stuck in {}", call);
  const TimePoint now = core::Clock::now();
  if (since > now - overdue) return "; its executor is blocked or not running";
  return core::format("; its executor has been blocked or not running for {}", now - since);
}

void FallbackWatchdog::follow_tasks() { task_timer_->set(core::Clock::now() + overdue); }

void FallbackWatchdog::poll_tasks(Lock& lock) {
  if (engine_.progress().runnable_since() <= core::Clock::now() - (overdue / 2)) {
    if (engine_.device()) engine_.device()->poll_without_loop();
    engine_.task_scheduler().poll(lock);
  }
  if (runtime_.pending().find([](const core::WorkState& work) { return work.is_shutdown; }) !=
      nullptr) {
    follow_tasks();
  }
}

void FallbackWatchdog::note_failure() {
  last_failure_ = core::Clock::now();
  if (steps_left_ == 0) watch_last_failure();
}

void FallbackWatchdog::watch_last_failure() {
  watched_failure_ = last_failure_;
  steps_left_ = steps_in_timeout;
  stuck_calls_->set(core::after(core::Clock::now(), timeout_ / steps_in_timeout));
}

void FallbackWatchdog::check_stuck_calls(Lock& lock) {
  if (--steps_left_ != 0) {
    return stuck_calls_->set(core::after(core::Clock::now(), timeout_ / steps_in_timeout));
  }
  // The calls that the failure caused began shortly after it.
  const TimePoint began_by = watched_failure_ + (timeout_ / 4);
  if (engine_.device() && engine_.device()->was_fenced_at(began_by)) {
    // The abort was waiting for a silent rank's lease, which expires by itself.
    last_failure_ = core::Clock::now();
    return watch_last_failure();
  }
  const bool fatal = static_cast<bool>(runtime_.options().exit_when_stuck);
  std::string stuck = engine_.blocking_pool().running_since(began_by);
  if (fatal && stuck.empty() && engine_.progress().runnable_since() <= began_by) {
    stuck = "a handler on the engine's executor";
  }
  if (stuck.empty() && last_failure_ > watched_failure_) watch_last_failure();
  if (stuck.empty()) return;
  const std::string hold = engine_.device() ? engine_.device()->hold_of_graphs() : "";
  if (!hold.empty()) stuck += ": " + hold;

  runtime_.log(fatal ? LogLevel::error : LogLevel::warning,
               core::format("{} after a group failed, a thread is still stuck in {}{}", timeout_,
                            stuck, fatal ? "; ending the process, as exit_when_stuck asks" : ""));
  if (!fatal) return;
  lock.unlock();
  os::exit_now(control::exit_stuck);
}

}  // namespace tutti::lifecycle
