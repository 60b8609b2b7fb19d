#pragma once

#include <memory>

#include "core/reactor.hpp"
#include "core/routine.hpp"
#include "loop/sources.hpp"

namespace tutti::loop {

/// Sleeps on one timer until the next deadline. That timer also keeps the executor running while
/// anything is pending. Needs the runtime's lock.
class Watchdog {
 public:
  Watchdog(core::Runtime& runtime, Sources& sources) : runtime_(runtime), sources_(sources) {}

  /// The alarm must call `on_alarm`.
  void attach(std::unique_ptr<core::Alarm> alarm) { alarm_ = std::move(alarm); }
  void detach() { alarm_.reset(); }

  /// Sets the timer if it is needed sooner than it is set for.
  void plan();
  /// Cancels the timer if nothing is pending.
  void rest();
  void on_alarm(core::Lock& lock);

 private:
  core::Routine run();

  core::Runtime& runtime_;
  Sources& sources_;
  std::unique_ptr<core::Alarm> alarm_;
  bool set_ = false;
  core::TimePoint set_for_;
  core::Lock* lock_ = nullptr;  ///< While the routine runs.
  core::Routine routine_ = run();
};

}  // namespace tutti::loop
