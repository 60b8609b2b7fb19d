#include "core/lock.hpp"

#include <utility>

#include "core/util/log.hpp"

namespace tutti::core {

namespace {

/// Holds finished works until their handlers have run, so that recycling them delays none.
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

void Lock::wait(std::condition_variable_any& signal, TimePoint deadline) {
  if (has_deferred()) {
    const Unlocked unlocked(*this);
    return;
  }
  if (deadline == never) {
    signal.wait(runtime_.mutex_);
  } else {
    signal.wait_until(runtime_.mutex_, deadline);
  }
}

void Lock::wait_for_a_work() {
  ++runtime_.sleepers_;
  wait(runtime_.changed_);
  --runtime_.sleepers_;
}

void Lock::unlock_on_loop() {
  // The usual case has one work, one waiter and nothing else.
  WorkState* const work = runtime_.retired_.front();
  detail::Waiter* const waiter = runtime_.first_ready_;
  if (work == nullptr || work != runtime_.retired_.back() || waiter == nullptr ||
      waiter->next != nullptr || !runtime_.pending_release_.empty() ||
      !runtime_.messages_.empty()) {
    return unlock_and_deliver(true);
  }
  runtime_.retired_.remove(*work);
  runtime_.first_ready_ = nullptr;
  release();
  const std::unique_ptr<WorkState, void (*)(WorkState*)> retired(
      work, [](WorkState* ended) { detail::drop_ref(*ended); });
  waiter->complete(true);
}

void Lock::unlock_and_deliver(bool on_loop) {
  Retired retired;
  List<WorkState, PendingRelease> pending_release;
  retired.works.take_all(runtime_.retired_);
  if (on_loop || runtime_.scheduler_ == nullptr)
    pending_release.take_all(runtime_.pending_release_);
  const auto messages = std::exchange(runtime_.messages_, {});
  detail::Waiter* waiter = std::exchange(runtime_.first_ready_, nullptr);
  const bool lone = on_loop && waiter != nullptr && waiter->next == nullptr;
  const bool posts = waiter != nullptr && !lone;
  // The loop's own executor cannot be destroyed under it, and its owners may destroy the engine.
  const bool counted = posts && !on_loop && runtime_.scheduler_ != nullptr;
  if (counted) ++runtime_.deliveries_;
  release();

  while (WorkState* work = pending_release.pop()) {
    work->owners.clear();
    detail::drop_ref(*work);
  }
  while (posts && waiter != nullptr) std::exchange(waiter, waiter->next)->complete(false);
  if (counted) --runtime_.deliveries_;
  for (const auto& [level, message] : messages) core::log(runtime_.options_.log, level, message);
  if (lone) waiter->complete(true);
}

}  // namespace tutti::core
