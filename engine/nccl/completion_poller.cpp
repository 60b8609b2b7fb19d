#include "nccl/completion_poller.hpp"

#include <algorithm>
#include <utility>

#include "core/cancellation.hpp"
#include "nccl/abort_timing.hpp"
#include "nccl/custom_launches.hpp"
#include "nccl/device_backend.hpp"

namespace tutti::nccl {

using core::Activity;
using core::ErrorInfo;
using core::MaybeError;
using core::WorkState;
using Stage = DeviceWork::Stage;

namespace {

constexpr int burst = 16;
constexpr std::size_t eager_queries = 1024;
constexpr std::size_t stride_growth = 4;
constexpr std::size_t max_stride = 256;

/// For a context that is lost, and every kernel with it.
[[gnu::noinline]] void fail_all_groups(const Device& device, const Status& status) {
  for (const auto& group : std::vector(device.groups()))
    group->fail(device_backend(*group).poller().cause_of(status));
}

}  // namespace

CompletionPoller::CompletionPoller(DeviceBackend& backend)
    : backend_(backend),
      group_(backend.group()),
      runtime_(group_.runtime()),
      device_(backend.device()) {}

// If a work's event has fired, so have those of all earlier works. So each query that succeeds
// makes the next look further ahead, and a long run of works costs only a few queries.
WorkState& CompletionPoller::next_to_query() const {
  std::size_t left = stride_;
  WorkState* const far = launched_.find([&](const WorkState&) { return --left == 0; });
  return far != nullptr ? *far : *launched_.back();
}

bool CompletionPoller::may_succeed(const WorkState& work) const {
  const DeviceWork& own = device_work(work);
  if (group_.signature_checker().passed() < own.checks_required) return false;
  return std::ranges::all_of(own.prerequisites,
                             [](const core::WorkRef& companion) { return companion->done.load(); });
}

[[gnu::flatten]] Activity CompletionPoller::poll(core::Lock& lock) {
  WorkState* const oldest = launched_.front();
  if (oldest == nullptr) return Activity::idle;
  // A non-blocking NCCL launches from a thread of its own. If a failure ended the wait for that,
  // the kernel can land behind the work's event, until the communicator has been aborted.
  if (querying_ || (device_work(*oldest).launch_unsettled && !backend_.lifecycle().released()))
    return Activity::polling;
  const bool healthy = !group_.failure() && !async_error_seen_;
  // `oldest` and `asked` stay valid without the lock: only a poll retires a launched work, and
  // `querying_` keeps other polls out.
  WorkState* const asked = healthy && stride_ != 1 ? &next_to_query() : oldest;
  Status event;
  Status health;
  const std::uint64_t waits_fired = device_->waits().fired();
  querying_ = true;
  {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    DeviceWork& own = device_work(*asked);
    // A recent work may end at any moment. Asking again here is faster than a pass of the loop.
    int tries = own.queries < eager_queries && asked == oldest ? burst : 1;
    do {
      event = device_->driver().query_event(own.last_event());
      ++own.queries;
    } while (event.pending() && --tries != 0);
    if (healthy) health = backend_.lifecycle().communicator().health();
  }
  querying_ = false;
  const std::size_t stride = std::exchange(stride_, 1);
  if (event.pending() && asked == oldest) waits_fired_while_running_ = waits_fired;
  if (group_.signature_checker().passed() < device_work(*asked).checks_required)
    backend_.launcher().check_calls();

  if (event.bad()) {
    fail_all_groups(*device_, event);
  } else if (health.bad()) {
    report(*oldest, health);
  }
  // The look-ahead ended no work. Report progress, so that the loop asks about the oldest work
  // before it sleeps.
  if (asked != oldest && (event.pending() || group_.failure())) return Activity::advanced;
  if (event.pending()) {
    return group_.failure() || async_error_seen_ ? Activity::polling
                                                 : device_->wake_planner().keep_waiting(*oldest);
  }
  if (group_.failure()) {
    retire(*oldest, group_.failure());
    return Activity::advanced;
  }
  if (async_error_seen_ || !health.ok() || !succeed_through(*asked)) return Activity::polling;
  if (!launched_.empty()) stride_ = std::min(stride * stride_growth, max_stride);
  if (group_.sequencer().departures() != 0) backend_.note_departure();
  return Activity::advanced;
}

bool CompletionPoller::succeed_through(const WorkState& last) {
  const core::TimePoint now = core::Clock::now();
  if (!group_.control()->holds_lease(group_, now)) return false;
  bool any = false;
  for (WorkState& work : launched_) {
    if (!may_succeed(work)) break;
    any = true;
    work.ended = now;
    const bool is_last = &work == &last;
    if (is_last) device_->wake_planner().note_success(work, now);
    CustomLaunch* const custom = work.done ? nullptr : custom_launch(work);
    retire(work, custom != nullptr ? custom->conclude(work) : MaybeError());
    if (is_last) break;
  }
  return any;
}

WorkState* CompletionPoller::last_awaited_by(StreamHandle stream) const {
  WorkState* last = nullptr;
  for (WorkState& work : launched_) {
    if (std::ranges::count(device_work(work).dependent_streams, stream) != 0) last = &work;
  }
  return last;
}

// Was an earlier work of this group ahead of the event that `wait` waited for? Not if the oldest
// work was seen still running after that event had fired. Both numbers count the waits that have
// fired.
bool CompletionPoller::may_precede(const WorkState& wait) const {
  const auto is_earlier = [&](const WorkState& work) {
    return work.sequence < wait.sequence && !work.done &&
           !device_work(work).dependent_streams.empty();
  };
  return (group_.failure() || waits_fired_while_running_ < device_work(wait).fired) &&
         launched_.find(is_earlier) != nullptr;
}

void CompletionPoller::retire(WorkState& work, const MaybeError& fault) {
  DeviceWork& own = device_work(work);
  const core::WorkRef hold = std::move(own.hold);
  launched_.remove(work);  // Or from the launch queue, if it is still there.
  if (std::exchange(own.stage, Stage::retired) == Stage::launched) {
    device_->queue().note_retired();
  } else {
    own.previous = {};
    device_->queue().note_change();
  }
  own.prerequisites.clear();
  own.replay = {};
  if (--unretired_ == 0) backend_.lifecycle().note_quiet();
  if (work.done) return runtime_.release(work);

  for (core::Call& call : work.calls) {
    if (fault || call.kind != core::Kind::recv || call.number == 0) continue;
    group_.sequencer().note_delivery(call.peer, Memory::device);
    call.received = {call.peer, 0, call.out.count * size_of(call.type) / call.element_size()};
  }
  runtime_.finish(work, fault ? work.make_error(*fault) : Error());
  if (fault) end_stream_waiters(work, *fault);
}

[[gnu::noinline]] void CompletionPoller::end_stream_waiters(WorkState& work,
                                                            const ErrorInfo& cause) {
  while (WorkState* stream_waiter = device_work(work).stream_waiters.pop()) {
    runtime_.finish(*stream_waiter, stream_waiter->make_error(cause));
  }
}

[[gnu::noinline]] ErrorInfo CompletionPoller::cause_of(const Status& status) const {
  ErrorInfo cause = group_.error_by_rank(group_.rank, Errc::device_error,
                                         "met an error in " + device_->driver().describe(status));
  if (status.outcome == Status::Outcome::remote) cause.culprits.clear();
  return cause;
}

[[gnu::noinline]] void CompletionPoller::report(WorkState& work, const Status& status) {
  async_error_seen_ = true;
  if (group_.failure()) return;
  if (status.outcome != Status::Outcome::remote) return group_.fail(cause_of(status));
  // A peer has probably died, and the notice that names it makes a better error than this one.
  core::fail_after(work, notice_grace, cause_of(status));
}

}  // namespace tutti::nccl
