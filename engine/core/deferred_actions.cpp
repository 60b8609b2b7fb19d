#include "core/deferred_actions.hpp"

#include <memory>
#include <thread>

#include "core/util/log.hpp"

namespace tutti::core {

namespace {

/// Holds finished works until the end of the scope, so that recycling them delays no handler.
struct Retired {
  Retired() = default;
  Retired(const Retired&) = delete;
  Retired& operator=(const Retired&) = delete;
  ~Retired() {
    while (WorkState* work = works.pop()) detail::drop_ref(*work);
  }
  List<WorkState, InRuntime> works;
};

}  // namespace

void DeferredActions::unlock_and_run_on_loop(Mutex& mutex, const LogSink& sink) {
  if (on_loop_ != nullptr && !any(false)) {
    detail::Waiter* const waiter = std::exchange(on_loop_, nullptr);
    mutex.unlock();
    return waiter->complete(true);
  }
  deliver_without_loop();
  // The usual case has one work, one waiter and nothing else.
  WorkState* const work = retired_.front();
  detail::Waiter* const waiter = first_ready_;
  if (work == nullptr || work != retired_.back() || waiter == nullptr || waiter->next != nullptr ||
      !pending_release_.empty() || !messages_.empty()) {
    return unlock_and_run_all(mutex, sink, true, true);
  }
  retired_.remove(*work);
  first_ready_ = nullptr;
  mutex.unlock();
  const std::unique_ptr<WorkState, void (*)(WorkState*)> retired(
      work, [](WorkState* ended) { detail::drop_ref(*ended); });
  waiter->complete(true);
}

void DeferredActions::unlock_and_run_all(Mutex& mutex, const LogSink& sink, bool on_loop,
                                         bool has_loop) {
  Retired retired;
  List<WorkState, PendingRelease> pending_release;
  retired.works.take_all(retired_);
  if (on_loop || !has_loop) pending_release.take_all(pending_release_);
  const auto messages = std::exchange(messages_, {});
  detail::Waiter* waiter = std::exchange(first_ready_, nullptr);
  const bool runs_inline = on_loop && waiter != nullptr && waiter->next == nullptr;
  const bool posts = waiter != nullptr && !runs_inline;
  // Not counted on the loop: its executor cannot be destroyed while it runs, and dropping an owner
  // there may destroy the engine, which waits for the count to reach 0.
  const bool counted = posts && !on_loop && has_loop;
  if (counted) ++deliveries_;
  mutex.unlock();

  while (WorkState* work = pending_release.pop()) {
    work->owners.clear();
    detail::drop_ref(*work);
  }
  while (posts && waiter != nullptr) std::exchange(waiter, waiter->next)->complete(false);
  if (counted) --deliveries_;
  for (const auto& [level, message] : messages) core::log(sink, level, message);
  if (runs_inline) waiter->complete(true);
}

void DeferredActions::await_deliveries() const noexcept {
  while (deliveries_.load() != 0) std::this_thread::yield();
}

}  // namespace tutti::core
