#pragma once

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "core/util/mutex.hpp"
#include "core/work_state.hpp"
#include "tutti/log.hpp"

namespace tutti::core {

/// Actions that may run user code, and so are queued under the runtime's lock and run once it is
/// released. All functions but `await_deliveries` need the lock.
///
/// Buffer owners are dropped only at the end of a turn of the loop, as long as there is a loop.
/// `has_loop` says whether there is.
class DeferredActions {
 public:
  /// Takes over a reference to a finished work, to drop it.
  void retire(WorkState& work) noexcept { retired_.push(work); }
  /// Queues the dropping of `work.owners`.
  void release_owners(WorkState& work) noexcept {
    detail::add_ref(work);
    pending_release_.push(work);
  }
  /// Queues the completion of a waiter whose outcome is set.
  void deliver(detail::Waiter& waiter) noexcept {
    waiter.next = nullptr;
    (first_ready_ == nullptr ? first_ready_ : last_ready_->next) = &waiter;
    last_ready_ = &waiter;
  }
  /// The same, but it waits for the end of a turn of the loop.
  void deliver_on_loop(detail::Waiter& waiter) noexcept {
    deliver_without_loop();
    on_loop_ = &waiter;
  }
  /// Lets any unlock complete the waiter of `deliver_on_loop`.
  void deliver_without_loop() noexcept {
    if (on_loop_ != nullptr) deliver(*std::exchange(on_loop_, nullptr));
  }
  void log(LogLevel level, std::string message) {
    messages_.emplace_back(level, std::move(message));
  }

  [[nodiscard]] bool has_waiters() const noexcept {
    return first_ready_ != nullptr || on_loop_ != nullptr;
  }
  /// Whether `unlock_and_run` has anything to do besides unlocking.
  [[nodiscard]] bool any(bool has_loop) const noexcept {
    return first_ready_ != nullptr || !retired_.empty() || !messages_.empty() ||
           (!has_loop && !pending_release_.empty());
  }

  /// Takes the queued actions, unlocks `mutex`, and runs them. Handlers are posted, never run here.
  void unlock_and_run(Mutex& mutex, const LogSink& sink, bool has_loop) {
    unlock_and_run_all(mutex, sink, false, has_loop);
  }
  /// The same at the end of a turn of the loop. If only one waiter is ready, its handler may run
  /// inside this call, and may throw.
  void unlock_and_run_on_loop(Mutex& mutex, const LogSink& sink);

  /// Returns when no `unlock_and_run` that had a loop is still posting handlers.
  void await_deliveries() const noexcept;

 private:
  void unlock_and_run_all(Mutex& mutex, const LogSink& sink, bool on_loop, bool has_loop);

  // Each list holds a reference to each of its works.
  List<WorkState, InRuntime> retired_;
  List<WorkState, PendingRelease> pending_release_;
  detail::Waiter* first_ready_ = nullptr;
  detail::Waiter* last_ready_ = nullptr;
  detail::Waiter* on_loop_ = nullptr;
  std::vector<std::pair<LogLevel, std::string>> messages_;
  std::atomic<int> deliveries_ = 0;
};

}  // namespace tutti::core
