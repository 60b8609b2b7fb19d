#include "nccl/device_backend.hpp"

#include <algorithm>
#include <utility>

#include "nccl/abort_timing.hpp"
#include "nccl/failure_propagation.hpp"

namespace tutti::nccl {

using core::ErrorInfo;
using core::MaybeError;
using core::WorkState;
using Stage = DeviceWork::Stage;

DeviceBackend::DeviceBackend(core::GroupState& group, std::shared_ptr<Device> device)
    : group_(group), runtime_(group.runtime()), device_(std::move(device)) {}

void DeviceBackend::note_failed(const WorkState& work) {
  if (work.backend == nullptr && work.on) device_->waits().note_failed(work.on.handle(), work);
  if (work.backend == nullptr) return;
  for (StreamHandle stream : device_work(work).dependent_streams)
    device_->waits().note_failed(stream, work);
}

bool DeviceBackend::withdraw(WorkState& work) {
  if (work.work_kind != core::WorkKind::wait) return false;
  core::List<WorkState, core::InBackend>::remove(
      work);  // It is among the stream waiters of another work.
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
    cause.text +=
        core::format(", which is queued behind {}", call.empty() ? "unfinished works" : call);
  }
  if (work.calls.size() == 1 && core::is_message(work.calls.front().kind)) {
    cause.text += core::format(", waiting for {}", group_.describe(work.calls.front().peer));
    cause.culprits.push_back(group_.world_rank(work.calls.front().peer));
  }
  for (const auto& other : device_->groups()) {
    const WorkState* other_work =
        other.get() == &group_ ? nullptr : device_backend(*other).oldest_work();
    if (other_work == nullptr) continue;
    cause.text += core::format(
        "; {} on '{}' was called {} it and is pending too, and ranks must call device operations "
        "of different groups in the same order",
        other_work->title(), other->name,
        other_work->sequence < work.sequence ? "before" : "after");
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
  const core::TimePoint now = core::Clock::now();
  graphs_.fail_graph_groups();
  for (WorkState& work : group_.operations()) {
    if (work.backend != this) continue;
    poller_.end_stream_waiters(work, cause);
    if (device_work(work).stage == Stage::queued) {
      poller_.retire(work, cause);
      continue;
    }
    const core::TimePoint due = std::min(work.deadline, core::after(work.started, work.timeout));
    runtime_.set_deadline(work, std::clamp(core::after(due, release_grace), now + min_release_wait,
                                           now + max_release_wait));
  }
  propagate_failure(*this);
  lifecycle_.begin_reclaim();
}

// A kernel that waits for a rank that has left ends only with its communicator. Earlier works may
// finish first.
[[gnu::noinline]] void DeviceBackend::note_departure() {
  const WorkState* const oldest = oldest_work();
  if (oldest == nullptr || group_.failure()) return;
  if (MaybeError missing = group_.missing_rank(*oldest)) return group_.fail(std::move(*missing));
  // A stuck launch may be blocking the loop, which then cannot retire the earlier works.
  const WorkState* const launching = device_->queue().launching();
  if (launching != nullptr && launching->backend == this && group_.missing_rank(*launching)) {
    device_->poll_without_loop();
  }
}

// A message each way opens a pair's paths, and the two collectives open the tree and the ring.
void DeviceBackend::plan_connect(WorkState& work, std::span<const int> peers, bool everyone) {
  using core::Kind;
  constexpr std::size_t stride = 256;
  const auto add = [&](Kind kind, int peer, std::size_t slot) {
    std::byte* const byte = device_->scratch() + (slot * stride);
    core::Call& call = work.calls.emplace_back(core::Call{.kind = kind, .peer = peer});
    if (kind != Kind::recv) call.in = {byte, 1, 1};
    if (kind != Kind::send) call.out = {byte, 1, 1};
  };
  if (everyone) {
    add(Kind::all_reduce, 0, 0);
    add(Kind::broadcast, 0, 1);
  }
  for (const int peer : peers) {
    add(Kind::send, peer, 2);
    add(Kind::recv, peer, 3);
  }
}

}  // namespace tutti::nccl
