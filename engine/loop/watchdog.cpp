#include "loop/watchdog.hpp"

#include <utility>

#include "core/ending.hpp"

namespace tutti::loop {

using namespace std::chrono_literals;

void Watchdog::plan() {
  if (!alarm_ || !runtime_.busy() || (set_ && set_for_ <= runtime_.next_deadline())) return;
  set_ = true;
  set_for_ = runtime_.next_deadline();
  alarm_->set(set_for_);
}

void Watchdog::rest() {
  if (alarm_ && !runtime_.busy() && std::exchange(set_, false)) alarm_->cancel();
}

void Watchdog::on_alarm(core::Lock& lock) {
  set_ = false;
  if (lock_ == nullptr) {
    lock_ = &lock;
    routine_.resume();
    lock_ = nullptr;
  }
  runtime_.wake();  // Progress sets the timer again.
}

core::Routine Watchdog::run() {
  constexpr core::Duration longest_poll = 2ms;
  for (;;) {
    const core::TimePoint now = runtime_.now();
    runtime_.refresh_next_deadline();
    if (runtime_.next_deadline() <= now) {
      // A work that has finished while the loop was busy is not late.
      while (sources_.poll(*lock_) == core::Activity::advanced &&
             runtime_.now() - now < longest_poll) {
      }
      core::expire(runtime_, now);
    }
    co_await std::suspend_always();
  }
}

}  // namespace tutti::loop
