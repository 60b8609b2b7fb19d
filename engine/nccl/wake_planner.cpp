#include "nccl/wake_planner.hpp"

#include <algorithm>
#include <utility>

#include "core/util/hash.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;
using core::Activity;
using core::Duration;
using Alarm = DeviceWork::Alarm;

/// An alarm costs 1.3 µs. So it is only for a work that last took this long, or follows such a
/// pause.
constexpr Duration min_time_for_alarm = 1ms;
/// An alarm wakes the loop this late. Polling goes on for as long past a work's usual time.
constexpr Duration alarm_delay = 300us;
/// Works that usually end within this are polled for, since `alarm_delay` would add over 4%.
constexpr Duration max_polled_wait = 8ms;
/// The spin starts this early: the history may include `alarm_delay`, and a timer is as late.
constexpr Duration spin_lead = 2 * alarm_delay;
/// Beyond this, `alarm_delay` is too small a part of the wait to spin for.
constexpr Duration max_anticipated_wait = 50ms;
/// A duration is steady if it varies by less than this part of itself.
constexpr int steady_divisor = 20;
/// While an alarm is watched, polls only look for NCCL's errors and for a lost context.
constexpr Duration slow_poll_interval = 100ms;
constexpr int max_watchers = 8;

}  // namespace

void WaitHistory::add(std::uint64_t key, Duration length) noexcept {
  if (std::exchange(key_, key) != key) lengths_.fill(length);
  newest_ = newest_ + 1 == lengths_.size() ? 0 : newest_ + 1;
  lengths_[newest_] = length;
}

WaitHistory::Range WaitHistory::usual(std::uint64_t key) const noexcept {
  if (key != key_) return {};
  auto sorted = lengths_;
  std::ranges::sort(sorted);
  return {sorted[1], sorted[sorted.size() - 2]};
}

void WakePlanner::plan(core::WorkState& work, std::size_t position) noexcept {
  DeviceWork& own = device_work(work);
  const std::size_t count = work.calls.empty() ? 0 : work.calls.front().in.count;
  own.history_key = core::mix(reinterpret_cast<std::uintptr_t>(work.where.file_name()),
                              work.where.line() + (position << 32U), count);
  const Duration pause = work.started - std::exchange(last_start_, work.started);
  const bool may_be_long =
      std::max(pause, history_of(work).last(own.history_key)) >= min_time_for_alarm;
  own.alarm_state = may_be_long ? Alarm::wanted : Alarm::none;
}

void WakePlanner::record_wanted_alarm(DeviceWork& own, StreamHandle stream) {
  const bool recorded = device_.provide(own.alarm, EventKind::blocking).ok() &&
                        device_.driver().record_event(own.alarm, stream).ok();
  own.alarm_state = recorded ? Alarm::recorded : Alarm::none;
}

void WakePlanner::watch(core::WorkState& work) {
  const auto wait = [this, device = device_.shared_from_this(), keep = core::WorkRef(work)] {
    DeviceWork& own = device_work(*keep);
    core::Lock lock(device->runtime());
    if (device->state() == Device::State::open) {
      const Device::UnlockedCall unlocked(*device, lock);
      device->driver().synchronize_event(own.alarm);
    }
    own.alarm_state = Alarm::none;
    --watchers_;
    device->runtime().wake();
  };
  const bool started = !device_.blocking_pool().try_run_untimed("cuEventSynchronize", wait);
  device_work(work).alarm_state = started ? Alarm::watched : Alarm::none;
  watchers_ += started ? 1 : 0;
}

[[gnu::noinline]] Activity WakePlanner::keep_waiting(core::WorkState& work) {
  const DeviceWork& own = device_work(work);
  if (own.alarm_state == Alarm::none) return Activity::polling;
  const core::TimePoint now = core::Clock::now();
  const Duration waited = now - work.started;
  const auto [shortest, longest] = history_of(work).usual(own.history_key);
  const bool is_steady = shortest >= min_time_for_alarm && longest <= max_anticipated_wait &&
                         longest - shortest <= longest / steady_divisor;
  const bool is_overdue = waited > longest + alarm_delay;
  if (own.alarm_state == Alarm::recorded && watchers_ < max_watchers &&
      (is_overdue || longest > max_polled_wait)) {
    watch(work);
  }
  if (is_steady && !is_overdue) {
    if (waited >= shortest - spin_lead) return Activity::due;
    poll_by_ = std::min(poll_by_, work.started + shortest - spin_lead);
  }
  if (own.alarm_state != Alarm::watched) return Activity::polling;
  poll_by_ = std::min(poll_by_, now + slow_poll_interval);
  return Activity::waiting;
}

}  // namespace tutti::nccl
