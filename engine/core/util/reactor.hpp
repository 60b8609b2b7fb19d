#pragma once

#include <functional>
#include <memory>

#include "core/util/time.hpp"

namespace tutti::core {

/// Runs a callback on a reactor, soon or at a time. Setting it again replaces the time. A callback
/// may still come after `cancel()`, so it must check its own state.
class Timer {
 public:
  virtual ~Timer() = default;
  virtual void post() = 0;
  virtual void set(TimePoint when) = 0;
  virtual void cancel() = 0;
};

/// Runs a callback once a descriptor is ready. It does not own the descriptor, and must be
/// destroyed before that is closed.
class FdWatcher {
 public:
  virtual ~FdWatcher() = default;
  /// Asks for one callback for each condition that is true. If both are false, stops waiting.
  virtual void await(bool readable, bool writable) = 0;
};

/// What the engine needs from an event loop. This keeps Asio out of all but a few files.
/// Everything is safe from any thread, allocates nothing once made (`post` aside), and does nothing
/// once the loop is destroyed. A callback does not start after its Timer or FdWatcher is destroyed.
class Reactor {
 public:
  using Callback = std::function<void()>;

  virtual ~Reactor() = default;
  virtual void post(Callback callback) = 0;
  virtual std::unique_ptr<Timer> make_timer(Callback callback) = 0;
  virtual std::unique_ptr<FdWatcher> make_fd_watcher(int descriptor, Callback callback) = 0;
  /// `callback` runs when the loop is being destroyed, while it still accepts posts and before any
  /// coroutine frame is destroyed.
  virtual void on_death(Callback callback) = 0;
  /// False if the executor has no way to tell.
  [[nodiscard]] virtual bool runs_in_this_thread() const = 0;
};

}  // namespace tutti::core
