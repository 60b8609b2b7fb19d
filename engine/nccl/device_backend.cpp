// From the launch to the end of a work.

#include "nccl/device_backend.hpp"

#include <algorithm>
#include <utility>

#include "core/cancellation.hpp"
#include "nccl/abort_timing.hpp"

namespace tutti::nccl {

using core::Activity;
using core::ErrorInfo;
using core::MaybeError;
using core::text;
using core::WorkState;
using Stage = DeviceWork::Stage;

namespace {

constexpr int burst = 16;
constexpr std::size_t eager_queries = 1024;
constexpr std::size_t stride_growth = 4;
constexpr std::size_t max_stride = 256;

}  // namespace

DeviceBackend::DeviceBackend(core::GroupState& group, std::shared_ptr<Device> device)
    : group_(group),
      runtime_(group.runtime()),
      device_(std::move(device)),
      communicator_(device_->driver(), device_->blocking()),
      connected_paths_(group.size()) {}

// A work's event vouches for all before it. So while events are found to have fired, each query
// looks further ahead, and a run of works costs a few queries in all.
WorkState& DeviceBackend::next_to_query() const {
  std::size_t left = stride_;
  WorkState* const far = launched_.find([&](const WorkState&) { return --left == 0; });
  return far != nullptr ? *far : *launched_.back();
}

bool DeviceBackend::may_succeed(const WorkState& work) const {
  const DeviceWork& own = device_work(work);
  if (group_.signature_checker().passed() < own.checked_by) return false;
  return std::ranges::all_of(own.prerequisites,
                             [](const core::WorkRef& companion) { return companion->done.load(); });
}

Activity DeviceBackend::poll(core::Lock& lock) {
  WorkState* const oldest = launched_.front();
  if (oldest == nullptr) return Activity::idle;
  // A launch that never settled may still reach the stream, behind its event.
  if (querying_ || (device_work(*oldest).launch_unsettled && !aborted_)) return Activity::polling;
  const bool healthy = !group_.failure() && !async_error_seen_;
  // Only this function takes works out of `launched_`, so both stay there meanwhile.
  WorkState* const asked = healthy && stride_ != 1 ? &next_to_query() : oldest;
  Status event;
  Status health;
  const std::uint64_t waits_fired = device_->waits().fired();
  querying_ = true;
  {
    const UnlockedCall calls(*this, lock);
    DeviceWork& own = device_work(*asked);
    // A young work may end at any moment, and the way back here through the loop would add to it.
    int tries = own.queries < eager_queries && asked == oldest ? burst : 1;
    do {
      event = device_->driver().query_event(own.last_event());
      ++own.queries;
    } while (event.pending() && --tries != 0);
    if (healthy) health = communicator_.health();
  }
  querying_ = false;
  const std::size_t stride = std::exchange(stride_, 1);
  if (event.pending() && asked == oldest) running_after_ = waits_fired;
  if (group_.signature_checker().passed() < device_work(*asked).checked_by) check_calls();

  if (event.bad()) {
    // The context is lost, and every kernel with it.
    for (const auto& group : std::vector(device_->groups())) {
      group->fail(device_backend(*group).cause_of(event));
    }
  } else if (health.bad()) {
    report(*oldest, health);
  }
  // After a sleep, the oldest must not have to wait for the next.
  if (asked != oldest && (event.pending() || group_.failure())) return Activity::advanced;
  if (event.pending()) return Activity::polling;
  if (group_.failure()) {
    retire(*oldest, group_.failure());
    return Activity::advanced;
  }
  if (async_error_seen_ || !health.ok() || !succeed_through(*asked)) return Activity::polling;
  if (!launched_.empty()) stride_ = std::min(stride * stride_growth, max_stride);
  if (group_.order().departures() != 0) note_departure();
  return Activity::advanced;
}

bool DeviceBackend::succeed_through(const WorkState& last) {
  const core::TimePoint now = runtime_.now();
  if (!group_.peers()->holds_lease(group_, now)) return false;
  bool any = false;
  for (WorkState& work : launched_) {
    if (!may_succeed(work)) break;
    any = true;
    work.ended = now;
    const bool is_last = &work == &last;
    retire(work, {});
    if (is_last) break;
  }
  return any;
}

WorkState* DeviceBackend::last_awaited_by(StreamHandle stream) const {
  WorkState* last = nullptr;
  for (WorkState& work : launched_) {
    if (std::ranges::count(device_work(work).dependent_streams, stream) != 0) last = &work;
  }
  return last;
}

bool DeviceBackend::may_precede(const WorkState& wait) const {
  const auto is_earlier = [&](const WorkState& work) {
    return work.sequence < wait.sequence && !work.done &&
           !device_work(work).dependent_streams.empty();
  };
  return (group_.failure() || running_after_ < device_work(wait).fired) &&
         launched_.find(is_earlier) != nullptr;
}

void DeviceBackend::note_failed(const WorkState& work) {
  if (work.backend == nullptr && work.on) device_->waits().note_failed(work.on.handle(), work);
  if (work.backend == nullptr) return;
  for (StreamHandle stream : device_work(work).dependent_streams)
    device_->waits().note_failed(stream, work);
}

void DeviceBackend::retire(WorkState& work, const MaybeError& fault) {
  DeviceWork& own = device_work(work);
  const core::WorkRef hold = std::move(own.hold);
  launched_.remove(work);  // Or from the queue.
  if (std::exchange(own.stage, Stage::retired) == Stage::launched) {
    device_->queue().note_retired();
  } else {
    own.previous = {};
    device_->queue().note_change();
  }
  own.prerequisites.clear();
  own.replay = {};
  if (--unretired_ == 0 && ending_) quiet_.notify_all();
  if (work.done) return runtime_.release(work);

  for (const core::Call& call : work.calls) {
    if (fault || call.kind != core::Kind::recv || call.number == 0) continue;
    group_.order().note_delivery(call.peer, Memory::device);
    if (work.received.peer < 0) work.received = {call.peer, 0, call.out.count};
  }
  runtime_.finish(work, fault ? work.make_error(*fault) : Error());
  if (fault) end_stream_waiters(work, *fault);
}

void DeviceBackend::end_stream_waiters(WorkState& work, const ErrorInfo& cause) {
  while (WorkState* stream_waiter = device_work(work).stream_waiters.pop()) {
    runtime_.finish(*stream_waiter, stream_waiter->make_error(cause));
  }
}

ErrorInfo DeviceBackend::cause_of(const Status& status) const {
  ErrorInfo cause = group_.error_by_rank(group_.rank, Errc::device_error,
                                         "met an error in " + device_->driver().describe(status));
  if (status.outcome == Status::Outcome::remote) cause.culprits.clear();
  return cause;
}

void DeviceBackend::report(WorkState& work, const Status& status) {
  async_error_seen_ = true;
  if (group_.failure()) return;
  if (status.outcome != Status::Outcome::remote) return group_.fail(cause_of(status));
  core::fail_after(work, notice_grace, cause_of(status));
}

bool DeviceBackend::withdraw(WorkState& work) {
  if (work.work_kind != core::WorkKind::wait) return false;
  launched_.remove(work);  // From the stream waiters of the work that it waits for.
  return true;
}

void DeviceBackend::explain(const WorkState& work, ErrorInfo& cause) const {
  const DeviceWork& own = device_work(work);
  if (own.stage == Stage::launching) {
    cause.text += ", whose launch is stuck in NCCL, as it is until the peers make the same call";
  } else if (own.stage == Stage::preparing) {
    cause.text += ", whose caller is stuck in CUDA, checking its buffers and its stream";
  } else if (own.stage == Stage::queued) {
    const std::string call = device_->call_in_progress();
    cause.text += text(", which is queued behind ", call.empty() ? "unfinished works" : call);
  }
  if (work.calls.size() == 1 && core::is_message(work.calls.front().kind)) {
    cause.text += text(", waiting for ", group_.describe(work.calls.front().peer));
    cause.culprits.push_back(group_.world_rank(work.calls.front().peer));
  }
  for (const auto& other : device_->groups()) {
    const WorkState* rival =
        other.get() == &group_ ? nullptr : device_backend(*other).oldest_work();
    if (rival == nullptr) continue;
    cause.text += text("; ", rival->title(), " on '", other->name, "' was called ",
                       rival->sequence < work.sequence ? "before" : "after",
                       " it and is pending too, and ranks must call device operations of different "
                       "groups in the same order");
    return;
  }
}

const WorkState* DeviceBackend::oldest_work() const {
  return group_.operations().find([&](const WorkState& work) { return work.backend == this; });
}

void DeviceBackend::give_up(WorkState& work) {
  runtime_.finish(work, work.make_error(*group_.failure(), false));
}

void DeviceBackend::fail() {
  const ErrorInfo cause = *group_.failure();
  const core::TimePoint now = runtime_.now();
  fail_graph_groups();
  for (WorkState& work : group_.operations()) {
    if (work.backend != this) continue;
    end_stream_waiters(work, cause);
    if (device_work(work).stage == Stage::queued) {
      retire(work, cause);
      continue;
    }
    const core::TimePoint due = std::min(work.deadline, core::after(work.started, work.timeout));
    runtime_.set_deadline(work, std::clamp(core::after(due, release_grace), now + min_release_wait,
                                           now + max_release_wait));
  }
  propagate_failure();
  begin_reclaim();
}

// A kernel that waits for a rank that has left ends only with its communicator. Earlier works may
// finish first.
void DeviceBackend::note_departure() {
  const WorkState* const oldest = oldest_work();
  if (oldest == nullptr || group_.failure()) return;
  if (MaybeError missing = group_.missing_rank(*oldest)) return group_.fail(std::move(*missing));
  // A launch that is stuck may be holding the loop, and then the earlier works never retire.
  const WorkState* const launching = device_->queue().launching();
  if (launching != nullptr && launching->backend == this && group_.missing_rank(*launching)) {
    device_->poll_without_loop();
  }
}

}  // namespace tutti::nccl
