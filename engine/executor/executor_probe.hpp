#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/util/reactor.hpp"

namespace tutti::executor {

/// Tells whether the engine's executor is running, even if the engine has nothing to do there.
/// Needs the runtime's lock.
class ExecutorProbe {
 public:
  static constexpr core::Duration timeout = std::chrono::milliseconds(40);

  /// A timer on the executor that calls `on_ran`, and one elsewhere that calls `on_timeout`.
  void attach(std::unique_ptr<core::Timer> on_ran, std::unique_ptr<core::Timer> on_timeout) {
    on_executor_ = std::move(on_ran);
    timeout_timer_ = std::move(on_timeout);
  }
  void detach() {
    waiting_.clear();
    attach(nullptr, nullptr);
  }

  /// Calls `then` with whether the executor is blocked: now or later, and on any thread.
  void probe(std::function<void(bool)> then) {
    if (!on_executor_) return;
    waiting_.push_back(std::move(then));
    if (due_ != core::never) return on_timeout();
    due_ = core::Clock::now() + timeout;
    on_executor_->post();
    timeout_timer_->set(due_);
  }

  void on_ran() {
    due_ = core::never;
    tell(false);
  }
  void on_timeout() {
    if (core::Clock::now() >= due_) tell(true);
  }

 private:
  void tell(bool blocked) {
    for (const auto& then : std::exchange(waiting_, {})) then(blocked);
  }

  std::unique_ptr<core::Timer> on_executor_;
  std::unique_ptr<core::Timer> timeout_timer_;
  core::TimePoint due_ = core::never;
  std::vector<std::function<void(bool)>> waiting_;
};

}  // namespace tutti::executor
