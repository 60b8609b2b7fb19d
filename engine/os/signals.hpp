#pragma once

#include <csignal>

#include <array>

#include "core/util/time.hpp"

namespace tutti::os {

/// Catches SIGINT and SIGTERM for as long as it lives, and hands them to one waiting thread. A
/// forked child gets the default behaviour. Only the first that exists at a time catches anything.
class SignalCatcher {
 public:
  SignalCatcher();
  SignalCatcher(const SignalCatcher&) = delete;
  SignalCatcher& operator=(const SignalCatcher&) = delete;
  ~SignalCatcher();

  [[nodiscard]] bool active() const noexcept { return active_; }
  /// Returns a signal's number, or 0 at the deadline or after `release`.
  [[nodiscard]] static int wait_until(core::TimePoint deadline);
  /// Ends one wait, now or later.
  static void release();

 private:
  bool active_;
  std::array<struct sigaction, 2> before_{};
};

}  // namespace tutti::os
