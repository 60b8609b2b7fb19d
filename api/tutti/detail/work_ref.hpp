#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>
#include <utility>

#include "tutti/error.hpp"
#include "tutti/timeout.hpp"

namespace tutti::core {
struct WorkState;
class GroupState;
}  // namespace tutti::core

namespace tutti::detail {

/// Lets the engine build public handles whose constructors are private.
struct Access;

void add_ref(core::WorkState& work) noexcept;
void drop_ref(core::WorkState& work) noexcept;

/// A counted reference to a pooled work.
class WorkRef {
 public:
  WorkRef() noexcept = default;
  explicit WorkRef(core::WorkState& work) noexcept : work_(&work) { add_ref(work); }
  WorkRef(const WorkRef& other) noexcept : work_(other.work_) {
    if (work_ != nullptr) add_ref(*work_);
  }
  WorkRef(WorkRef&& other) noexcept : work_(std::exchange(other.work_, nullptr)) {}
  WorkRef& operator=(WorkRef other) noexcept {
    std::swap(work_, other.work_);
    return *this;
  }
  ~WorkRef() {
    if (work_ != nullptr) drop_ref(*work_);
  }

  explicit operator bool() const noexcept { return work_ != nullptr; }
  core::WorkState& operator*() const noexcept { return *work_; }
  core::WorkState* operator->() const noexcept { return work_; }
  [[nodiscard]] core::WorkState* get() const noexcept { return work_; }

 private:
  core::WorkState* work_ = nullptr;
};

/// One wait for a work, with its handler's type erased.
class Waiter {
 public:
  /// Passes `outcome` to the handler on its executor, and releases the waiter. The handler can run
  /// inside this call only if `may_run_now` is true.
  virtual void complete(bool may_run_now) = 0;

  Waiter* next = nullptr;
  Error outcome;
  const void* context = nullptr;  ///< The handler's execution context, if it is known.
  bool on_engine_context = false;
  bool owns_work = false;  ///< The wait has taken over the work's handle.

 protected:
  ~Waiter() = default;
};

/// Each work has room for one waiter, so the usual await allocates nothing.
void* allocate_waiter(core::WorkState& work, std::size_t size);
void free_waiter(core::WorkState& work, void* memory) noexcept;

void add_waiter(core::WorkState& work, Waiter& waiter);
/// Ends only that wait. `waiter` is compared but not dereferenced, so it may have ended already.
void cancel_waiter(core::WorkState& work, const Waiter* waiter);
void cancel_work(core::WorkState& work) noexcept;
void cancel_on(core::WorkState& work, const std::stop_token& token);
/// Called when the handle is released. A detached work keeps running; any other is abandoned.
void drop_work(core::WorkState& work, bool detached) noexcept;
/// Blocks until the work has ended, and throws its error.
void sync_work(core::WorkState& work);
/// The same, but returns false if the work is still pending after `limit`.
bool sync_work_for(core::WorkState& work, Timeout::Duration limit);
bool is_done(const core::WorkState& work) noexcept;
/// Returns the result of a work that has succeeded.
const std::shared_ptr<void>& value_of(const core::WorkState& work) noexcept;
/// A work that has failed with `closed`, to stand in for an empty handle.
WorkRef closed_work();

}  // namespace tutti::detail
