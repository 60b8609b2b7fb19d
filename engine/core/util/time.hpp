#pragma once

#include <chrono>

namespace tutti::core {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr TimePoint never = TimePoint::max();

/// `start + length`, or `never` where that would overflow.
constexpr TimePoint after(TimePoint start, Duration length) noexcept {
  return length >= never - start ? never : start + length;
}

}  // namespace tutti::core
