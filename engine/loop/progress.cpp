#include "loop/progress.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace tutti::loop {
namespace {

using namespace std::chrono_literals;
using core::Activity;
using core::Duration;
using core::TimePoint;

/// Other handlers and timers wait at most this long for a spin.
constexpr Duration turn_length = 20us;

/// How long to spin after the last sign of life. A descriptor wakes the loop promptly; the GPU can
/// only be asked again.
constexpr Duration spin_for(Activity activity) {
  if (activity == Activity::idle) return 0us;
  return activity == Activity::waiting ? 100us : 1000us;
}

/// Adds under 2% to a long wait.
constexpr Duration nap_after(Duration waited) {
  return std::clamp<Duration>(waited / 64, 20us, 4ms);
}

}  // namespace

void Progress::attach(std::unique_ptr<core::Alarm> turn, std::unique_ptr<core::Alarm> nap) {
  turn_ = std::move(turn);
  nap_ = std::move(nap);
}

void Progress::detach() {
  detached_ = true;
  nap_->cancel();
}

void Progress::wake() {
  woken_ = true;
  end_nap();
}

void Progress::end_nap() {
  if (lock_ != nullptr || posted_) return;
  owed_since_ = runtime_.now();
  next_turn();
}

std::suspend_always Progress::next_turn() {
  posted_ = true;
  if (!detached_) turn_->ring();
  return {};
}

std::suspend_always Progress::sleep_until(TimePoint time) {
  owed_since_ = time;
  sources_.rest();
  watchdog_.rest();
  if (time != core::never && !detached_) {
    napping_ = true;
    nap_->set(time);
  } else if (std::exchange(napping_, false)) {
    nap_->cancel();
  }
  return {};
}

core::Routine Progress::run() {
  TimePoint last_life;
  for (;;) {
    const TimePoint start = owed_since_ = runtime_.now();
    TimePoint now = start;
    Activity activity{};
    do {
      const bool alive = std::exchange(woken_, false);
      activity = sources_.poll(*lock_);
      if (runtime_.has_finished_waits()) break;
      now = runtime_.now();
      if (alive || activity == Activity::advanced) last_life = now;
    } while (now - last_life < spin_for(activity) && now - start < turn_length &&
             !runtime_.contended());

    watchdog_.plan();
    if (runtime_.has_finished_waits()) last_life = now;
    if (runtime_.has_finished_waits() && !runtime_.busy()) {
      owed_since_ = now;
      tidy_after_handler_ = true;
      co_await std::suspend_always();
    } else if (woken_ || runtime_.has_finished_waits() || now - last_life < spin_for(activity)) {
      co_await next_turn();
    } else {
      co_await sleep_until(activity == Activity::polling ? now + nap_after(now - last_life)
                                                         : core::never);
    }
  }
}

void Progress::turn() {
  // The lock is not fair, and turn after turn would shut other threads out.
  if (runtime_.contended()) {
    std::this_thread::yield();
    turn_->ring();
    return;
  }
  core::Lock lock(runtime_);
  if (detached_) return;
  posted_ = false;
  lock_ = &lock;
  routine_.resume();
  lock_ = nullptr;
  // With other work pending, the next turn is queued already, so a handler that blocks or throws
  // holds nothing up. With none, queueing it would only delay the handler.
  if (!std::exchange(tidy_after_handler_, false)) return lock.unlock_on_loop();
  const auto tidy = [&] {
    if (runtime_.inert()) return;  // The handler has forked, and this is the child.
    lock.lock();
    end_nap();
  };
  try {
    lock.unlock_on_loop();
  } catch (...) {
    tidy();
    throw;
  }
  tidy();
}

}  // namespace tutti::loop
