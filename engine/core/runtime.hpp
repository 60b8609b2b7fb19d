#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/deferred_actions.hpp"
#include "core/pending_works.hpp"
#include "core/unseen_failures.hpp"
#include "core/util/fork_generation.hpp"
#include "core/util/mutex.hpp"
#include "core/work_pool.hpp"
#include "core/work_state.hpp"

namespace tutti::core {

/// The event loop that drives a Runtime. Called with the lock held.
class Scheduler {
 public:
  /// There is something for the loop to do.
  virtual void wake() = 0;
  /// A work has a new deadline, earlier than `Runtime::next_deadline()` was.
  virtual void expect(TimePoint deadline) = 0;
  /// A group has failed, so calls that may hang are about to be made.
  virtual void note_failure() = 0;
  [[nodiscard]] virtual bool runs_in_this_thread() const = 0;

 protected:
  ~Scheduler() = default;
};

/// Sees a group's operations start and end, until the group closes. Called with the lock held.
class WorkObserver {
 public:
  virtual void note_end(WorkState& work, TimePoint when) = 0;
  virtual void note_failure(const GroupState& group) = 0;
  /// Called only if `sees_starts` is set. In that case `note_end` is not deferred either.
  virtual void note_start(WorkState& work) = 0;

  bool sees_starts = false;

 protected:
  ~WorkObserver() = default;
};

/// What one engine's works share: the lock, the pool and the list of those pending.
///
/// One lock guards all of an engine's state, so that any thread can end any work. Nothing that can
/// block runs under it: no vendor call, no user code, no sleep until a peer comes.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  explicit Runtime(const EngineOptions& options) : options_(options) {}

  [[nodiscard]] const EngineOptions& options() const noexcept { return options_; }
  /// True in a forked child, where nothing here may be touched.
  [[nodiscard]] bool is_forked_child() const noexcept {
    return fork_count.load(std::memory_order_relaxed) != fork_generation_;
  }

  /// `make_work` and `recycle` need no lock.
  WorkRef make_work(WorkKind kind, std::string_view name, CallSite where);
  void recycle(WorkState& work) noexcept { pool_.recycle(work); }

  /// Whether another thread is waiting for the lock. A loop that spins must let it in.
  [[nodiscard]] bool contended() const noexcept { return mutex_.contended(); }

  /// Returns when no thread is still handing waiters to their executors. Call it without the lock.
  void await_deliveries() const noexcept { deferred_.await_deliveries(); }

  // Everything below needs the lock.

  /// Makes `work` pending, with a deadline `work.timeout` from now.
  void track(WorkState& work);
  /// Gives a work that will never be pending its place in the call order, and its start time.
  void note_start(WorkState& work, TimePoint now) noexcept { pending_.note_start(work, now); }
  void set_deadline(WorkState& work, TimePoint deadline);
  /// Ends a work, pending or not. Its waiters are completed once the lock is released.
  void finish(WorkState& work, Error error = {});
  /// Marks the work's buffers as released, and queues the dropping of their owners. `finish` calls
  /// this unless the error says that the buffers are still in use.
  void release(WorkState& work);
  /// Drops buffer owners that belong to no work, outside the lock, as `release` does.
  void release_owners(std::vector<std::shared_ptr<const void>> owners);
  void deliver(detail::Waiter& waiter, Error outcome);
  /// Completes a successful wait at the end of a turn of the loop, which is quicker than a post.
  void deliver_on_loop(detail::Waiter& waiter) {
    if (scheduler_ == nullptr) return deferred_.deliver(waiter);
    deferred_.deliver_on_loop(waiter);
    scheduler_->wake();
  }
  void log(LogLevel level, std::string message);
  /// Notes the work's end time, but calls `observer` only at `flush_record` or at the next work's
  /// end. That keeps the recording from delaying the work's handler.
  void defer_record(WorkObserver& observer, WorkState& work) {
    flush_record();
    if (work.ended == TimePoint()) work.ended = Clock::now();
    keeps_unrecorded_ = WorkRef(work);
    defer_record_of_held(observer, work);
    if (observer.sees_starts) flush_record();
  }
  /// The same directly after `flush_record`, for a work that has its end time and that the caller
  /// keeps until the next one.
  void defer_record_of_held(WorkObserver& observer, WorkState& work) noexcept {
    observer_ = &observer;
    unrecorded_ = &work;
  }
  void flush_record() {
    WorkState* const work = std::exchange(unrecorded_, nullptr);
    if (work == nullptr) return;
    const WorkRef kept = std::move(keeps_unrecorded_);
    observer_->note_end(*work, work->ended);
  }

  void wake() {
    if (scheduler_ != nullptr) scheduler_->wake();
  }
  [[nodiscard]] Scheduler* scheduler() const noexcept { return scheduler_; }
  /// Set to null when the engine is destroyed. Nothing is logged after that.
  void set_scheduler(Scheduler* scheduler) noexcept {
    scheduler_ = scheduler;
    deferred_.deliver_without_loop();
  }

  /// Whether a thread in `sync()` could do all that there is to do: nothing is pending, or only one
  /// host operation that no handler waits for.
  [[nodiscard]] bool can_leave_to_caller() const noexcept;
  /// No `sync()` is going to poll for this pending work.
  void leave_to_loop(WorkState& work) {
    work.needs_loop = true;
    if (loop_stands_by) wake();
  }

  [[nodiscard]] const List<WorkState, InRuntime>& pending() const noexcept {
    return pending_.list();
  }
  /// Whether anything but a `wait` work is pending.
  [[nodiscard]] bool busy() const noexcept { return pending_.busy(); }
  /// Whether a handler is ready to run, so that polling should stop for it.
  [[nodiscard]] bool has_finished_waits() const noexcept { return deferred_.has_waiters(); }
  /// No pending work has a deadline before this.
  [[nodiscard]] TimePoint next_deadline() const noexcept { return pending_.next_deadline(); }
  /// When the latest work was made pending.
  [[nodiscard]] TimePoint last_start() const noexcept { return pending_.last_start(); }
  void refresh_next_deadline() noexcept { pending_.refresh_next_deadline(); }
  /// Announces that a mostly idle thread will call `discount_pause` at `when`. If that call comes
  /// late, the whole process must have been paused, for example by SIGSTOP.
  void expect_check_in(TimePoint when) noexcept { pending_.expect_check_in(when); }
  /// If the process has been paused, extends the deadlines by the length of the pause.
  void discount_pause() noexcept { pending_.discount_pause(Clock::now()); }

  UnseenFailures unseen;

  /// This machine runs more ranks than it has cores, so spinning would delay another rank.
  bool oversubscribed = false;
  /// Another rank may be waiting for the core of the thread that has last polled.
  bool shares_core = false;
  /// This machine's ranks outnumber the processors that their container's CPU quota pays for.
  bool over_quota = false;
  bool caller_has_polled = false;  ///< In `sync()`, since the loop last looked.
  bool loop_stands_by = false;     ///< It sleeps through wake-ups while `can_leave_to_caller`.

  /// The engine's executor, with its type erased so that the core needs no Asio.
  std::shared_ptr<void> executor;

 private:
  friend class Lock;

  EngineOptions options_;
  unsigned fork_generation_ = fork_count.load();

  Mutex mutex_;
  std::condition_variable_any changed_;
  int sleepers_ = 0;
  Scheduler* scheduler_ = nullptr;
  PendingWorks pending_;
  WorkObserver* observer_ = nullptr;
  WorkState* unrecorded_ = nullptr;
  WorkRef keeps_unrecorded_;
  DeferredActions deferred_;

  WorkPool pool_;  ///< Last, so that the pooled works are destroyed before the executor.
};

}  // namespace tutti::core
