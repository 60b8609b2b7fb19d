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

/// Other handlers and timers wait this long for a turn. Ranks that share a core share it too.
constexpr Duration turn_length = 30us;
constexpr Duration crowded_turn_length = 100us;

/// Adds under 2% to a long wait. Waking takes up to 200 µs more, which only a wait of 10 ms covers.
constexpr Duration nap_after(Duration waited) {
  return std::clamp<Duration>((waited - 8ms) / 100, 20us, 20ms);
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
  if (!std::exchange(posted_, true) && !detached_) turn_->ring();
  return {};
}

std::suspend_always Progress::sleep_until(TimePoint time) {
  sources_.rest();
  if (woken_) return next_turn();
  owed_since_ = time;
  watchdog_.rest();
  if (time != core::never && !detached_) {
    napping_ = true;
    nap_->set(time);
  } else if (std::exchange(napping_, false)) {
    nap_->cancel();
  }
  return {};
}

// How long to spin after the last sign of life. A descriptor wakes the loop promptly; the GPU can
// only be asked again.
Duration Progress::spin_for(Activity activity) const {
  if (activity == Activity::idle) return 0us;
  if (activity != Activity::waiting) return 1ms;
  if (!runtime_.crowded) return 100us;
  return courtesy_.pays(now_) ? 2ms : 0us;
}

// A peer may be waiting for this very core.
void Progress::give_way() {
  if (!runtime_.crowded || !courtesy_.pays(now_)) return;
  TimePoint before;
  TimePoint after;
  {
    const core::Unlocked unlocked(*lock_);
    before = runtime_.now();
    std::this_thread::yield();
    after = runtime_.now();
  }
  gave_way_ = now_ = after;
  courtesy_.note_yield(before, after);
}

// While only waiting, it looks several times, since a look costs less than reading the clock.
core::Activity Progress::poll() {
  constexpr int most_looks = 4;
  // Ranks that share a core take short turns, so that what one writes is read from the cache.
  if (now_ - gave_way_ > crowded_turn_length) give_way();
  Activity activity = sources_.poll(*lock_);
  for (int looks = 1;
       looks < most_looks && activity == Activity::waiting && !runtime_.has_finished_waits();
       ++looks) {
    give_way();
    activity = sources_.poll(*lock_);
  }
  if (!runtime_.has_finished_waits()) now_ = runtime_.now();
  return activity;
}

core::Routine Progress::run() {
  TimePoint last_life;
  for (;;) {
    Activity activity{};
    do {
      const bool alive = std::exchange(woken_, false);
      activity = poll();
      if (runtime_.has_finished_waits()) break;
      if (alive || activity == Activity::advanced) last_life = now_;
    } while (now_ - last_life < spin_for(activity) && now_ < turn_ends_ && !runtime_.contended());

    watchdog_.plan();
    if (runtime_.has_finished_waits()) last_life = now_;
    if (runtime_.has_finished_waits() && !runtime_.busy()) {
      co_await std::suspend_always();
    } else if (woken_ || runtime_.has_finished_waits() || now_ - last_life < spin_for(activity)) {
      co_await next_turn();
    } else {
      co_await sleep_until(activity == Activity::polling ? now_ + nap_after(now_ - last_life)
                                                         : core::never);
      gave_way_ = now_;
    }
  }
}

// With other work pending, the next turn is queued already, so a handler that blocks or throws
// holds nothing up. With none, queueing it would only delay the handler.
bool Progress::run_handlers(core::Lock& lock) {
  woken_ = false;
  const auto relock = [&] {
    if (runtime_.inert()) return false;  // The handler has forked, and this is the child.
    lock.lock();
    runtime_.update_witness();
    end_nap();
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

void Progress::turn() {
  // The lock is not fair, and turn after turn would shut other threads out.
  if (runtime_.contended()) {
    std::this_thread::yield();
    turn_->ring();
    return;
  }
  core::Lock lock(runtime_);
  posted_ = false;
  now_ = runtime_.now();
  turn_ends_ = now_ + (runtime_.crowded ? crowded_turn_length : turn_length);
  // A handler that starts another work has it polled in the same turn. Another thread of the
  // executor may have taken over meanwhile.
  while (!detached_ && lock_ == nullptr) {
    owed_since_ = now_;
    lock_ = &lock;
    routine_.resume();
    lock_ = nullptr;
    if (!runtime_.has_finished_waits()) return lock.unlock_on_loop();
    if (!run_handlers(lock) || !woken_ || runtime_.contended()) return;
    // Reading the clock costs a tenth of a small all-reduce, and starting one has just done it.
    now_ = runtime_.last_start() > now_ ? runtime_.last_start() : runtime_.now();
    if (now_ >= turn_ends_) return;
  }
}

}  // namespace tutti::loop
