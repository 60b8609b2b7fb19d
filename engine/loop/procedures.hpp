#pragma once

#include <coroutine>
#include <list>

#include "core/backend.hpp"
#include "core/routine.hpp"

namespace tutti::loop {

/// The joins, splits, recoveries and shutdowns in progress. Each is a routine that checks what it
/// waits for whenever the loop wakes, and never lets go of the runtime's lock.
class Procedures final : public core::Source {
 public:
  /// Runs the routine up to its first wait.
  void start(core::Lock& lock, core::Routine routine) {
    lock_ = &lock;
    if (routine.resume()) routines_.push_back(std::move(routine));
  }

  /// Await this until something that wakes the loop has happened.
  static std::suspend_always change() noexcept { return {}; }
  /// Await this for what only looking again can tell.
  std::suspend_always a_moment() noexcept {
    polling_ = true;
    return {};
  }
  /// For the routine that is running.
  [[nodiscard]] core::Lock& lock() const noexcept { return *lock_; }

  core::Activity poll(core::Lock& lock) override {
    if (routines_.empty()) return core::Activity::idle;
    lock_ = &lock;
    polling_ = false;
    if (routines_.remove_if([](core::Routine& routine) { return !routine.resume(); }) != 0) {
      return core::Activity::advanced;
    }
    return polling_ ? core::Activity::polling : core::Activity::idle;
  }
  void rest() override {}

  void clear() { routines_.clear(); }

 private:
  std::list<core::Routine> routines_;
  core::Lock* lock_ = nullptr;
  bool polling_ = false;
};

}  // namespace tutti::loop
