#pragma once

#include <tutti/asio.hpp>

#include <memory>

#include "../samples.hpp"

namespace bench {

/// A handler that queues itself again, and records how long all others kept it waiting.
class TurnMeter {
 public:
  explicit TurnMeter(asio::any_io_executor executor) : executor_(std::move(executor)) {}

  void start() {
    run_ = std::make_shared<bool>();
    queue();
  }
  void stop() { run_.reset(); }

  Samples waits;

 private:
  // NOLINTBEGIN(misc-no-recursion): a post does not run its handler
  void queue() {
    asio::post(executor_, [this, run = std::weak_ptr(run_), since = Clock::now()] {
      if (run.expired()) return;
      // It also runs back to back, while the engine sleeps. Those are no turns of the engine's.
      const auto waited = Clock::now() - since;
      if (waited > std::chrono::microseconds(10)) waits.add(waited);
      queue();
    });
  }
  // NOLINTEND(misc-no-recursion)

  asio::any_io_executor executor_;
  std::shared_ptr<bool> run_;
};

}  // namespace bench
