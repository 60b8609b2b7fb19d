#pragma once

#include <tutti/asio.hpp>

#include <memory>

#include "../samples.hpp"

namespace bench {

/// A 1 ms timer on the benchmark's loop, which records how late it fires.
class Ticker {
 public:
  explicit Ticker(const asio::any_io_executor& executor) : timer_(executor) {}

  void start() {
    run_ = std::make_shared<bool>();
    wait();
  }
  void stop() {
    run_.reset();
    timer_.cancel();
  }

  Samples lateness;

 private:
  void wait() {
    timer_.expires_after(std::chrono::milliseconds(1));
    timer_.async_wait([this, run = std::weak_ptr(run_)](std::error_code) {
      if (run.expired()) return;
      lateness.add(Clock::now() - timer_.expiry());
      wait();
    });
  }

  asio::steady_timer timer_;
  std::shared_ptr<bool> run_;  ///< A handler may be queued already when the timer stops.
};

}  // namespace bench
