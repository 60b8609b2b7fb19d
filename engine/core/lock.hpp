#pragma once

#include <condition_variable>

#include "core/runtime.hpp"

namespace tutti::core {

/// Holds a runtime's lock. Unlocking runs the DeferredActions: it posts the handlers of finished
/// works and writes the log. The caller keeps the runtime alive.
class Lock {
 public:
  explicit Lock(Runtime& runtime) : runtime_(runtime) { lock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {  // NOLINT(bugprone-exception-escape): a completion that cannot be posted is fatal
    if (held_) unlock();
  }

  void lock() {
    runtime_.mutex_.lock();
    held_ = true;
  }
  void unlock() {
    held_ = false;
    if (has_deferred()) {
      runtime_.deferred_.unlock_and_run(runtime_.mutex_, runtime_.options().log, has_loop());
    } else {
      runtime_.mutex_.unlock();
    }
  }

  /// Unlocks at the end of a turn of the loop, and also drops buffer owners. If only one waiter is
  /// ready, its handler may run inside this call instead of being posted, and may throw.
  void unlock_on_loop() {
    held_ = false;
    runtime_.deferred_.unlock_and_run_on_loop(runtime_.mutex_, runtime_.options().log);
  }

  /// Sleeps until `signal` is notified or `deadline` passes. It may return early.
  void wait(std::condition_variable_any& signal, TimePoint deadline = never);
  /// The same, until any work ends.
  void wait_for_any_work(TimePoint deadline = never);

 private:
  [[nodiscard]] bool has_loop() const noexcept { return runtime_.scheduler() != nullptr; }
  [[nodiscard]] bool has_deferred() const noexcept { return runtime_.deferred_.any(has_loop()); }

  Runtime& runtime_;
  bool held_ = false;
};

/// Releases a Lock for a scope, around a call that may block.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace tutti::core
