#pragma once

#include <tutti/asio.hpp>

#include "samples.hpp"

namespace bench {

/// A 1 ms timer on the benchmark's loop, which records how late it fires.
class Ticker {
 public:
  explicit Ticker(const asio::any_io_executor& executor) : timer_(executor) {}

  void start() {
    running_ = true;
    timer_.expires_after(std::chrono::milliseconds(1));
    timer_.async_wait([this](std::error_code cancelled) {
      if (cancelled || !running_) return;
      lateness.add(Clock::now() - std::max(timer_.expiry(), excused_until_));
      start();
    });
  }
  void stop() {
    running_ = false;
    timer_.cancel();
  }
  /// The benchmark itself has held the loop until now, as it does to time its baseline.
  void excuse() { excused_until_ = Clock::now(); }

  Samples lateness;

 private:
  asio::steady_timer timer_;
  bool running_ = false;
  Clock::time_point excused_until_;
};

}  // namespace bench
