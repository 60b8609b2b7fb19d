#pragma once

#include <chrono>

namespace tutti {

/// An optional duration in any `std::chrono` unit. An unset Timeout selects the default.
class Timeout {
 public:
  using Duration = std::chrono::nanoseconds;

  constexpr Timeout() noexcept = default;

  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> value) noexcept
      : value_(saturate(value)), set_(true) {}

  constexpr explicit operator bool() const noexcept { return set_; }
  [[nodiscard]] constexpr Duration value_or(Duration fallback) const noexcept {
    return set_ ? value_ : fallback;
  }

 private:
  template <class Rep, class Period>
  static constexpr Duration saturate(std::chrono::duration<Rep, Period> value) noexcept {
    constexpr double century = 100 * 365 * 86400.0;
    const double seconds = std::chrono::duration<double>(value).count();
    if (seconds >= century) return Duration::max();
    return seconds > -century ? std::chrono::duration_cast<Duration>(value) : Duration::min();
  }

  Duration value_{};
  bool set_ = false;
};

/// Disables the timeout, for an operation whose peer may never call: a host `recv`, or a host
/// `broadcast` on a non-root rank.
inline constexpr Timeout no_deadline = Timeout::Duration::max();

}  // namespace tutti
