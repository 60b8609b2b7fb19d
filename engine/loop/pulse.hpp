#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/reactor.hpp"

namespace tutti::loop {

/// Tells whether the engine's executor is running, even if the engine has nothing to do there.
/// Needs the runtime's lock.
class Pulse {
 public:
  static constexpr core::Duration patience = std::chrono::milliseconds(40);

  /// An alarm on the executor that calls `beat`, and one elsewhere that calls `miss`.
  void attach(std::unique_ptr<core::Alarm> beat, std::unique_ptr<core::Alarm> miss) {
    beat_ = std::move(beat);
    miss_ = std::move(miss);
  }
  void detach() {
    waiting_.clear();
    attach(nullptr, nullptr);
  }

  /// Calls `then` with whether the executor is blocked: now or later, and on any thread.
  void take(std::function<void(bool)> then) {
    if (!beat_) return;
    waiting_.push_back(std::move(then));
    if (due_ != core::never) return miss();
    due_ = core::Clock::now() + patience;
    beat_->ring();
    miss_->set(due_);
  }

  void beat() {
    due_ = core::never;
    tell(false);
  }
  void miss() {
    if (core::Clock::now() >= due_) tell(true);
  }

 private:
  void tell(bool blocked) {
    for (const auto& then : std::exchange(waiting_, {})) then(blocked);
  }

  std::unique_ptr<core::Alarm> beat_;
  std::unique_ptr<core::Alarm> miss_;
  core::TimePoint due_ = core::never;
  std::vector<std::function<void(bool)>> waiting_;
};

}  // namespace tutti::loop
