#include "executor/progress_loop.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "os/machine.hpp"

namespace tutti::executor {
namespace {

using namespace std::chrono_literals;
using core::Activity;
using core::Duration;
using core::TimePoint;

/// The longest that the loop spins before other handlers and timers get to run. A turn is longer
/// when ranks share a core, since they then share the turn too.
constexpr Duration turn_length = 30us;
constexpr Duration shared_turn_length = SpinPolicy::time_slice;
/// How often the loop looks in while threads in `sync()` do the polling.
constexpr Duration stand_by_length = 1ms;

/// Adds under 2% to a long wait. Waking costs up to 200 µs more, which is 2% only from 10 ms on.
constexpr Duration sleep_length(Duration waited) {
  return std::clamp<Duration>((waited - 8ms) / 100, 20us, 20ms);
}

}  // namespace

void ProgressLoop::attach(std::unique_ptr<core::Timer> turn, std::unique_ptr<core::Timer> sleep) {
  turn_ = std::move(turn);
  sleep_timer_ = std::move(sleep);
}

void ProgressLoop::detach() {
  detached_ = true;
  sleep_timer_->cancel();
}

void ProgressLoop::post_turn() {
  runnable_since_ = core::Clock::now();
  next_turn();
}

std::suspend_always ProgressLoop::next_turn() {
  if (!std::exchange(posted_, true) && !detached_) turn_->post();
  return {};
}

std::suspend_always ProgressLoop::sleep_until(TimePoint time) {
  runtime_.flush_record();
  poll_set_.prepare_to_sleep();
  if (woken_) return next_turn();
  runnable_since_ = time;
  watchdog_.prepare_to_sleep();
  if (time != core::never && !detached_) {
    sleeping_ = true;
    sleep_timer_->set(time);
  } else if (std::exchange(sleeping_, false)) {
    sleep_timer_->cancel();
  }
  return {};
}

// Waking the loop's thread for each work would cost more than the work, and take a core from a
// peer.
std::suspend_always ProgressLoop::stand_by() {
  runtime_.loop_stands_by = sleeping_ = true;
  runnable_since_ = now_ + stand_by_length;
  if (!detached_) sleep_timer_->set(runnable_since_);
  return {};
}

// How long to spin after the last activity. What can only be polled gets a longer spin.
Duration ProgressLoop::spin_for(Activity activity) const {
  if (activity == Activity::idle) return 0us;
  return activity == Activity::waiting ? spin_.limit(runtime_, now_) : 1ms;
}

// While it is only waiting, it polls several times, since a poll costs less than reading the clock.
core::Activity ProgressLoop::poll() {
  constexpr int max_polls = 4;
  if (spin_.has_used_its_slice(now_)) spin_.yield(runtime_, *lock_, now_);
  Activity activity = poll_set_.poll(*lock_);
  for (int polls = 1;
       polls < max_polls && activity == Activity::waiting && !runtime_.has_finished_waits();
       ++polls) {
    spin_.yield(runtime_, *lock_, now_);
    activity = poll_set_.poll(*lock_);
  }
  if (!runtime_.has_finished_waits()) now_ = core::Clock::now();
  return activity;
}

core::Task ProgressLoop::run() {
  TimePoint last_activity;
  for (;;) {
    if (std::exchange(runtime_.caller_has_polled, false) && runtime_.can_leave_to_caller()) {
      poll_set_.poll(*lock_);
      if (runtime_.can_leave_to_caller()) {
        co_await stand_by();
        continue;
      }
    }
    Activity activity{};
    do {
      const bool alive = std::exchange(woken_, false);
      activity = poll();
      if (runtime_.has_finished_waits()) break;
      if (alive || activity >= Activity::due) last_activity = now_;
    } while (now_ - last_activity < spin_for(activity) && now_ < turn_ends_ &&
             !runtime_.contended());

    watchdog_.plan();
    if (runtime_.has_finished_waits()) last_activity = now_;
    if (runtime_.has_finished_waits() && !runtime_.busy()) {
      co_await std::suspend_always();
    } else if (woken_ || runtime_.has_finished_waits() ||
               now_ - last_activity < spin_for(activity)) {
      co_await next_turn();
    } else {
      const TimePoint next =
          activity == Activity::polling ? now_ + sleep_length(now_ - last_activity) : core::never;
      co_await sleep_until(std::min(next, poll_set_.poll_by()));
      spin_.begin_slice(now_);
    }
  }
}

// With other work pending, the next turn is queued already, so a handler that blocks or throws
// holds nothing up. With none, queueing it would only delay the handler.
[[gnu::always_inline]] inline bool ProgressLoop::run_handlers(core::Lock& lock) {
  woken_ = false;
  const auto relock = [&] {
    if (runtime_.is_forked_child()) return false;  // The handler has forked, and this is the child.
    lock.lock();
    // The next small call records this one while it waits for its peers.
    if (!runtime_.has_finished_waits()) runtime_.flush_record();
    end_sleep();
    return true;
  };
  try {
    lock.unlock_on_loop();
  } catch (...) {
    relock();
    throw;
  }
  return relock();
}

void ProgressLoop::turn() {
  // The lock is not fair, and turn after turn would shut other threads out.
  if (runtime_.contended()) {
    std::this_thread::yield();
    turn_->post();
    return;
  }
  core::Lock lock(runtime_);
  posted_ = false;
  now_ = core::Clock::now();
  // The scheduler may put two ranks on one core although they are allowed more.
  runtime_.shares_core = poll_set_.shares_cpu(os::current_cpu()) || runtime_.oversubscribed;
  turn_ends_ = now_ + (runtime_.shares_core ? shared_turn_length : turn_length);
  // A handler that starts another work has it polled in the same turn. Another thread of the
  // executor may have taken over meanwhile.
  for (bool first = true; !detached_ && lock_ == nullptr; first = false) {
    runnable_since_ = now_;
    if (first || runtime_.busy() || !runtime_.has_finished_waits()) {
      lock_ = &lock;
      task_.resume();
      lock_ = nullptr;
    }
    if (!runtime_.has_finished_waits()) return lock.unlock_on_loop();
    if (!run_handlers(lock) || !woken_ || runtime_.contended()) return;
    // Reading the clock costs a tenth of a small all-reduce, and starting one has just done it.
    now_ = runtime_.last_start() > now_ ? runtime_.last_start() : core::Clock::now();
    if (now_ >= turn_ends_) return;
  }
}

}  // namespace tutti::executor
