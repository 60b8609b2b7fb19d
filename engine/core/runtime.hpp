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

/// How the state machines get time from whoever drives them. Called with the lock held.
class Scheduler {
 public:
  /// There is something for the loop to do.
  virtual void wake() = 0;
  /// A work now has this deadline.
  virtual void expect(TimePoint deadline) = 0;
  /// A group has failed, so calls that may hang are about to be made.
  virtual void note_failure() = 0;
  [[nodiscard]] virtual bool runs_in_this_thread() const = 0;

 protected:
  ~Scheduler() = default;
};

/// Sees a group's operations come and go, until the group closes. Called with the lock held.
class WorkObserver {
 public:
  virtual void note_end(WorkState& work, TimePoint when) = 0;
  virtual void note_failure(const GroupState& group) = 0;
  /// Only if `sees_starts`. Then it also hears of each end at once.
  virtual void note_start(WorkState& work) = 0;

  bool sees_starts = false;

 protected:
  ~WorkObserver() = default;
};

/// What one engine's works share: the lock, the pool and the list of those pending.
///
/// One lock guards all of an engine's state, so that any thread can end any work. Nothing that can
/// block runs under it: no vendor call, no user code, no wait for a peer.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  using ClockFunction = TimePoint (*)();

  explicit Runtime(
      const EngineOptions& options, ClockFunction clock = [] { return Clock::now(); })
      : options_(options), clock_(clock) {}

  [[nodiscard]] const EngineOptions& options() const noexcept { return options_; }
  [[nodiscard]] TimePoint now() const { return clock_(); }
  /// True in a forked child, where nothing here may be touched.
  [[nodiscard]] bool is_forked_child() const noexcept {
    return fork_count.load(std::memory_order_relaxed) != fork_generation_;
  }

  /// These two need no lock.
  WorkRef make_work(WorkKind kind, std::string_view name, std::source_location where);
  void recycle(WorkState& work) noexcept { pool_.recycle(work); }

  /// Whether another thread is waiting for the lock. A loop that spins must let it in.
  [[nodiscard]] bool contended() const noexcept { return mutex_.contended(); }

  /// Returns when no thread is still handing waiters to their executors. Call it without the lock.
  void await_deliveries() const noexcept { deferred_.await_deliveries(); }

  // Everything below needs the lock.

  /// Makes `work` pending, with a deadline `work.timeout` from now.
  void track(WorkState& work);
  void set_deadline(WorkState& work, TimePoint deadline);
  /// Ends a work, pending or not. Its waiters hear of it when the lock is let go.
  void finish(WorkState& work, Error error = {});
  /// Lets go of the work's buffers. `finish` does that, unless its error says otherwise.
  void release(WorkState& work);
  /// Drops owners that belong to no work, where a work's would be.
  void release_owners(std::vector<std::shared_ptr<const void>> owners);
  void deliver(detail::Waiter& waiter, Error outcome);
  void log(LogLevel level, std::string message);
  /// Tells `observer` that a work has ended now, but only at `flush_record`, or at the next work's
  /// end. So the work's handler need not wait for it.
  void defer_record(WorkObserver& observer, WorkState& work) {
    flush_record();
    observer_ = &observer;
    unrecorded_ = WorkRef(work);
    if (work.ended == TimePoint()) work.ended = now();
    if (observer.sees_starts) flush_record();
  }
  void flush_record() {
    if (const WorkRef work = std::move(unrecorded_)) observer_->note_end(*work, work->ended);
  }

  void wake() {
    if (scheduler_ != nullptr) scheduler_->wake();
  }
  [[nodiscard]] Scheduler* scheduler() const noexcept { return scheduler_; }
  /// Null says that the engine is gone, and its log sink with it.
  void set_scheduler(Scheduler* scheduler) noexcept { scheduler_ = scheduler; }

  [[nodiscard]] const List<WorkState, InRuntime>& pending() const noexcept {
    return pending_.list();
  }
  /// Whether anything is pending that will end by itself.
  [[nodiscard]] bool busy() const noexcept { return pending_.busy(); }
  /// Whether a handler is ready to run, so that polling should stop for it.
  [[nodiscard]] bool has_finished_waits() const noexcept { return deferred_.has_waiters(); }
  /// No pending work has a deadline before this.
  [[nodiscard]] TimePoint next_deadline() const noexcept { return pending_.next_deadline(); }
  /// When the latest work was made pending.
  [[nodiscard]] TimePoint last_start() const noexcept { return pending_.last_start(); }
  void refresh_next_deadline() noexcept { pending_.refresh_next_deadline(); }
  /// A thread that does nothing else for long has a timer for this time, and calls
  /// `discount_pause` then. So if that is overdue, the process has not been running.
  void expect_check_in(TimePoint when) noexcept { pending_.expect_check_in(when); }
  /// Moves all deadlines on by the time for which the process has not run, if it has not.
  void discount_pause() noexcept { pending_.discount_pause(now()); }

  UnseenFailures unseen;

  /// More ranks than cores run here, so one that spins keeps another from answering.
  bool oversubscribed = false;

  /// For the loop's driver: an opaque handle to the executor, which the public headers unwrap.
  std::shared_ptr<void> executor;

 private:
  friend class Lock;

  EngineOptions options_;
  ClockFunction clock_;
  unsigned fork_generation_ = fork_count.load();

  Mutex mutex_;
  std::condition_variable_any changed_;
  int sleepers_ = 0;
  Scheduler* scheduler_ = nullptr;
  PendingWorks pending_;
  WorkObserver* observer_ = nullptr;
  WorkRef unrecorded_;
  DeferredActions deferred_;

  WorkPool pool_;  ///< Last, so that the pooled works are destroyed before the executor.
};

}  // namespace tutti::core
