#include "core/cancellation.hpp"

#include <algorithm>
#include <utility>

#include "core/group_state.hpp"

namespace tutti::core {
namespace {

void interrupt(WorkState& work) {
  work.interrupted = true;
  work.deadline = never;
  if (work.completion_hook != nullptr) work.completion_hook->on_complete(work);
  work.runtime->wake();
}

/// Ends the work at once if no other rank can have noticed it.
bool withdraw(WorkState& work, Errc code, std::string_view how) {
  if (work.work_kind == WorkKind::lifecycle) return false;
  if (work.backend != nullptr && !work.backend->withdraw(work)) return false;
  end_early(work, {code, std::string(how)});
  return true;
}

ErrorInfo own_fault(const WorkState& work, Errc code, std::string_view description) {
  if (!work.group) return {code, core::format("this rank {}", description)};
  return work.group->error_by_rank(work.group->rank, code, description);
}

ErrorInfo timeout_error(const WorkState& work, std::string_view remark) {
  const GroupState& group = *work.group;
  ErrorInfo cause{Errc::timed_out,
                  core::format("rank {} timed out after {} in {}", group.world_rank(group.rank),
                               work.timeout, work.title())};
  work.backend->explain(work, cause);
  cause.text += remark;
  return cause;
}

void expire_one(WorkState& work, std::string_view remark) {
  if (work.work_kind == WorkKind::lifecycle) {
    interrupt(work);
    return;
  }
  const ErrorInfo local_cause = work.deadline_error.value_or(
      ErrorInfo{Errc::timed_out, core::format("timed out after {}{}", work.timeout, remark)});
  if (work.interrupted) {
    work.runtime->finish(work, work.make_error(local_cause));
  } else if (work.backend == nullptr || work.backend->withdraw(work)) {
    end_early(work, local_cause);
  } else if (work.group->failure()) {
    work.backend->give_up(work);
  } else if (work.deadline_error) {
    work.group->fail(*work.deadline_error);
  } else {
    work.deadline_error = timeout_error(work, remark);
    if (!work.group->control()->inquire(work)) return work.group->fail(*work.deadline_error);
    work.runtime->set_deadline(work, Clock::now() + inquiry_time + (inquiry_time / 10));
  }
}

}  // namespace

void interrupt(WorkState& work, ErrorInfo cause) {
  if (work.interrupted) return;
  work.deadline_error = std::move(cause);
  interrupt(work);
}

void end_early(WorkState& work, const ErrorInfo& cause) {
  if (work.completion_hook == nullptr || !work.completion_hook->is_using(work))
    return work.runtime->finish(work, work.make_error(cause));
  if (std::exchange(work.interrupted, true)) return;
  work.deadline_error = cause;
  work.runtime->set_deadline(work, Clock::now() + use_timeout);
}

void fail_after(WorkState& work, Duration delay, ErrorInfo cause) {
  const TimePoint when = after(Clock::now(), delay);
  if (when >= work.deadline) return;
  work.deadline_error = std::move(cause);
  work.runtime->set_deadline(work, when);
}

void cancel(WorkState& work) {
  if (work.done || withdraw(work, Errc::cancelled, "cancelled")) return;
  if (work.interrupted || (work.work_kind == WorkKind::operation && work.group->failure())) return;
  const Duration grace = work.group ? work.group->cancel_grace : Duration::zero();
  fail_after(work, grace,
             own_fault(work, Errc::cancelled, core::format("cancelled {}", work.title())));
}

void abandon(WorkState& work) {
  if (work.done || work.is_shutdown || withdraw(work, Errc::abandoned, "dropped")) return;
  const ErrorInfo cause =
      own_fault(work, Errc::abandoned,
                core::format("dropped {} from {}:{} while it was pending", work.title(),
                             work.where.file_name(), work.where.line()));
  if (work.work_kind == WorkKind::operation) {
    work.group->fail(cause);
  } else {
    interrupt(work, cause);
  }
}

std::vector<detail::Waiter*> end_waits_on(Runtime& runtime, const void* context) {
  std::vector<detail::Waiter*> waiters;
  std::vector<WorkState*> orphans;
  for (WorkState& work : runtime.pending()) {
    work.remove_waiters([&](detail::Waiter& waiter) {
      if (waiter.context != context) return false;
      if (waiter.owns_work) orphans.push_back(&work);
      waiter.outcome = work.make_error({Errc::closed, "the handler's executor has ended"}, false);
      waiters.push_back(&waiter);
      return true;
    });
  }
  for (WorkState* work : orphans) abandon(*work);
  return waiters;
}

void expire(Runtime& runtime, TimePoint limit, std::string_view remark) {
  runtime.discount_pause();
  std::vector<WorkState*> overdue;
  for (WorkState& work : runtime.pending()) {
    if (work.deadline <= limit) overdue.push_back(&work);
  }
  std::ranges::sort(
      overdue, {}, [](const WorkState* work) { return std::pair(work->deadline, work->sequence); });
  for (WorkState* work : overdue) {
    // An earlier one may have failed the group, and so ended this one or moved its deadline.
    if (!work->done && work->deadline <= limit) expire_one(*work, remark);
  }
  runtime.refresh_next_deadline();
}

}  // namespace tutti::core
