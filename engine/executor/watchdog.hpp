#pragma once

#include <memory>

#include "core/util/reactor.hpp"
#include "core/util/task.hpp"
#include "executor/poll_set.hpp"

namespace tutti::executor {

/// Sleeps on one timer until the next deadline. That timer also keeps the executor running while
/// anything is pending. Needs the runtime's lock.
class Watchdog {
 public:
  Watchdog(core::Runtime& runtime, PollSet& poll_set) : runtime_(runtime), poll_set_(poll_set) {}

  /// The timer must call `on_timer`.
  void attach(std::unique_ptr<core::Timer> timer) { timer_ = std::move(timer); }
  void detach() { timer_.reset(); }

  /// Sets the timer if it is needed sooner than it is set for.
  void plan();
  /// Cancels the timer if nothing is pending.
  void prepare_to_sleep();
  void on_timer(core::Lock& lock);

 private:
  core::Task run();

  core::Runtime& runtime_;
  PollSet& poll_set_;
  std::unique_ptr<core::Timer> timer_;
  bool set_ = false;
  core::TimePoint set_for_;
  core::Lock* lock_ = nullptr;  ///< While the task runs.
  core::Task task_ = run();
};

}  // namespace tutti::executor
