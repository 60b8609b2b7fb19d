#include "executor/watchdog.hpp"

#include <utility>

#include "core/cancellation.hpp"

namespace tutti::executor {

using namespace std::chrono_literals;

void Watchdog::plan() {
  if (!timer_ || !runtime_.busy() || (set_ && set_for_ <= runtime_.next_deadline())) return;
  set_ = true;
  set_for_ = runtime_.next_deadline();
  timer_->set(set_for_);
}

void Watchdog::prepare_to_sleep() {
  if (timer_ && !runtime_.busy() && std::exchange(set_, false)) timer_->cancel();
}

void Watchdog::on_timer(core::Lock& lock) {
  set_ = false;
  if (lock_ == nullptr) {
    lock_ = &lock;
    task_.resume();
    lock_ = nullptr;
  }
  runtime_.wake();  // The ProgressLoop sets the timer again.
}

core::Task Watchdog::run() {
  constexpr core::Duration max_poll = 2ms;
  for (;;) {
    const core::TimePoint now = core::Clock::now();
    runtime_.refresh_next_deadline();
    if (runtime_.next_deadline() <= now) {
      // A work that has finished while the loop was busy is not late.
      while (poll_set_.poll(*lock_) == core::Activity::advanced &&
             core::Clock::now() - now < max_poll) {
      }
      core::expire(runtime_, now);
    }
    co_await std::suspend_always();
  }
}

}  // namespace tutti::executor
