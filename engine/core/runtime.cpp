#include "core/runtime.hpp"

#include "core/group_state.hpp"
#include "core/util/error_data.hpp"

namespace tutti::core {

WorkRef Runtime::make_work(WorkKind kind, std::string_view name, CallSite where) {
  WorkState& work = pool_.take();
  work.runtime = shared_from_this();
  work.work_kind = kind;
  work.name = name;
  work.where = where;
  return WorkRef(work);
}

void Runtime::track(WorkState& work) {
  pending_.add(work, Clock::now());
  set_deadline(work, after(work.started, work.timeout));
}

void Runtime::set_deadline(WorkState& work, TimePoint deadline) {
  if (pending_.set_deadline(work, deadline) && scheduler_ != nullptr) scheduler_->expect(deadline);
}

// NOLINTNEXTLINE(misc-no-recursion): see FlushTracker::finish_ready
void Runtime::finish(WorkState& work, Error error) {
  const bool was_pending = work.sequence != 0;
  if (work.completion_hook != nullptr) [[unlikely]]
    work.completion_hook->on_complete(work);
  if (work.stop_callback) [[unlikely]]
    work.owners.push_back(std::move(work.stop_callback));
  work.error = std::move(error);
  if (work.error.buffers_released()) release(work);
  work.done.store(true, std::memory_order_release);

  while (detail::Waiter* waiter = work.first_waiter) {
    work.first_waiter = waiter->next;
    deliver(*waiter, work.error);
  }
  if (sleepers_ != 0) changed_.notify_all();
  if (!was_pending) return;

  const bool now_idle = pending_.remove(work);
  deferred_.retire(work);
  // Wake the loop to cancel its timers, or they would keep the executor running.
  if (now_idle) wake();
  if (work.group && work.work_kind != WorkKind::lifecycle) work.group->forget(work);
}

void Runtime::release(WorkState& work) {
  work.released.store(true, std::memory_order_release);
  if (work.owners.empty()) return;
  deferred_.release_owners(work);
  wake();
}

void Runtime::release_owners(std::vector<std::shared_ptr<const void>> owners) {
  const WorkRef holder = make_work(WorkKind::wait, {}, {});
  holder->owners = std::move(owners);
  release(*holder);
}

void Runtime::deliver(detail::Waiter& waiter, Error outcome) {
  mark_seen(outcome);
  waiter.outcome = std::move(outcome);
  deferred_.deliver(waiter);
}

bool Runtime::can_leave_to_caller() const noexcept {
  if (deferred_.has_waiters()) return false;
  if (!busy()) return true;
  const WorkState* const work = pending_.sole();
  return work != nullptr && !work->needs_loop && work->backend != nullptr &&
         work->backend->pollable() != nullptr;
}

void Runtime::log(LogLevel level, std::string message) {
  if (scheduler_ != nullptr) deferred_.log(level, std::move(message));
}

}  // namespace tutti::core
