#pragma once

#include <atomic>
#include <chrono>

namespace tutti::core {

using Duration = std::chrono::nanoseconds;

/// The source of all engine time. Timers and timed waits follow it too.
struct Clock {
  using duration = Duration;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = true;

  static time_point now() noexcept { return source.load(std::memory_order_relaxed)(); }
  static time_point real_now() noexcept {
    return time_point(std::chrono::steady_clock::now().time_since_epoch());
  }

  /// A replacement must never run backwards, nor faster than real time while a timer is set.
  static inline std::atomic<time_point (*)() noexcept> source = real_now;
};

using TimePoint = Clock::time_point;

inline constexpr TimePoint never = TimePoint::max();

/// `start + length`, or `never` where that would overflow.
constexpr TimePoint after(TimePoint start, Duration length) noexcept {
  return length >= never - start ? never : start + length;
}

}  // namespace tutti::core
