// From the call to the launch.

#include <algorithm>
#include <utility>

#include "nccl/abort_timing.hpp"
#include "nccl/device_backend.hpp"
#include "nccl/enqueue.hpp"
#include "os/exit_guard.hpp"

namespace tutti::nccl {

using core::GraphMode;
using core::Lock;
using core::MaybeError;
using core::WorkState;
using Stage = DeviceWork::Stage;

void DeviceBackend::init_work(WorkState& work) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::preparing;
  own.backend = this;
  own.hold = core::WorkRef(work);
  own.stream = work.on ? work.on.handle() : stream_;
  own.foreign = nullptr;
  own.queries = 0;
  own.dependent_streams.clear();
  if (work.on) own.dependent_streams.push_back(own.stream);
  ++unretired_;
  // The caller has device memory by now, so its own CUDA runtime has registered for the exit.
  if (!std::exchange(used_, true)) os::renew_exit_guard();
  own.steps.clear();
  own.is_registered = false;
  if (work.graph_mode == GraphMode::plain || work.graph_mode == GraphMode::planned) {
    lower(work, own.steps);
    if (work.calls.size() > 1) mark_batch(work.calls);
    own.is_registered = !registered_.empty() && group_.size() > 1 && mark_registered_memory(work);
  }
  inherit_failure(work);
  core::SignatureChecker& check = group_.signature_checker();
  if (work.graph_mode != GraphMode::planned) check.add(work);
  own.checked_by = check.added();
}

bool DeviceBackend::is_connected(const WorkState& work) const {
  if (runtime_.options().launch != Launch::automatic || !communicator_.blocking()) return false;
  if (work.graph_mode == GraphMode::replayed) return graph_of(work).has_run;
  const DeviceWork& own = device_work(work);
  // `needs_scratch` covers registered memory, for which NCCL may meet the machine's ranks at every
  // launch.
  return work.graph_mode == GraphMode::plain && connected_paths_.contains(own.steps) &&
         !needs_scratch(work);
}

void DeviceBackend::start(Lock& lock, WorkState& work) {
  DeviceWork& own = device_work(work);
  LaunchQueue& queue = device_->queue();
  init_work(work);
  // If the launch may block, the notes for the check must be on their way before it. So must
  // companions.
  const bool has_companions =
      work.graph_mode == GraphMode::replayed && graph_of(work).involves_others_than(group_);
  const bool has_turn = !group_.failure() && work.graph_mode != GraphMode::companion &&
                        queue.enter(work, !has_companions && is_connected(work));
  if (has_turn) begin_launch(work, own.stream);
  Status launched;
  const MaybeError fault = validate_and_launch(lock, work, has_turn ? &launched : nullptr);
  if (!fault && has_turn && work.graph_mode != GraphMode::captured)
    return end_launch(lock, work, launched);
  if (!fault && has_companions) start_companions(lock, work);
  if (fault || group_.failure()) {
    if (has_turn) queue.end_turn();
    return reject(work, fault);
  }
  has_turn ? record(lock, work) : wait_in_queue(lock, work);
}

MaybeError DeviceBackend::validate_and_launch(Lock& lock, WorkState& work, Status* launched) {
  core::SignatureChecker& check = group_.signature_checker();
  MaybeError fault;
  CaptureState capture;
  if (work.graph_mode == GraphMode::companion) {
    check.confirm();
  } else if (!group_.failure()) {
    const UnlockedCall calls(*this, lock);
    fault = prepare(*device_, checked_, work, capture);
    if (!fault && capture.id == 0) {
      check.confirm();
      if (launched != nullptr) *launched = issue(work);
    }
  }
  if (fault || capture.id != 0) check.drop_unconfirmed();
  if (!fault && capture.id != 0) turn_to_capture(work, capture.id);
  if (launched == nullptr) check_calls();
  return fault;
}

void DeviceBackend::check_calls() {
  if (!group_.failure()) group_.peers()->check_calls(group_);
}

void DeviceBackend::wait_in_queue(Lock& lock, WorkState& work) {
  device_work(work).stage = Stage::queued;
  runtime_.wake();
  if (!work.on || work.graph_mode == GraphMode::companion) return device_->queue().note_change();
  if (device_->queue().await_turn(lock, work)) launch(lock, work);
}

void DeviceBackend::reject(WorkState& work, const MaybeError& fault) {
  if (fault && fault->code == Errc::device_error) {
    group_.fail(group_.error_by_rank(group_.rank, fault->code, "met an error in " + fault->text));
  }
  for (const core::Call& call : work.calls) group_.order().retract(call, Memory::device);
  retire(work, fault && fault->code == Errc::invalid_argument ? fault : group_.failure());
}

void DeviceBackend::launch(Lock& lock, WorkState& work) {
  if (work.graph_mode == GraphMode::captured || work.graph_mode == GraphMode::planned)
    return record(lock, work);
  DeviceWork& own = device_work(work);
  begin_launch(work, own.stream);
  for (const core::WorkRef& companion : own.prerequisites) {
    device_work(*companion).backend->begin_launch(*companion, own.stream);
  }
  Status status;
  {
    const UnlockedCall calls(*this, lock);
    status = issue(work);
  }
  end_launch(lock, work, status);
}

// NCCL chains its own kernels across streams, but not a graph, a copy or a conversion.
void DeviceBackend::begin_launch(WorkState& work, StreamHandle stream) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::launching;
  own.stream = stream;
  look_for_chain(work);
  WorkState* const last = launched_.back();
  if (last != nullptr && (device_work(*last).stream != stream || is_per_thread(stream))) {
    own.previous =
        last->graph_mode == GraphMode::companion ? device_work(*last).replay : core::WorkRef(*last);
  }
}

Status DeviceBackend::issue(WorkState& work) {
  DeviceWork& own = device_work(work);
  Driver& driver = device_->driver();
  Status status;
  const auto wait_for_previous = [&](const DeviceWork& each) {
    if (status.ok() && each.previous)
      status = driver.wait_event(own.stream, device_work(*each.previous).done);
  };
  if (!work.on) status = driver.wait_event(own.stream, own.ready);
  wait_for_previous(own);
  for (const core::WorkRef& companion : own.prerequisites)
    wait_for_previous(device_work(*companion));
  if (status.ok()) {
    status = work.graph_mode == GraphMode::replayed
                 ? driver.launch_graph(own.executable, own.stream)
                 : enqueue(*device_, communicator_, work, own.stream);
  }
  // After a failure too: part of the launch may be on the stream.
  own.launch_unsettled = status.pending();
  const Status recorded = driver.record_event(own.done, own.stream);
  return status.ok() ? recorded : status;
}

void DeviceBackend::note_launched(WorkState& work) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::launched;
  own.previous = {};
  launched_.push(work);
  device_->queue().note_launched();
}

void DeviceBackend::end_launch(Lock& lock, WorkState& work, const Status& status) {
  DeviceWork& own = device_work(work);
  note_launched(work);
  for (const core::WorkRef& companion : own.prerequisites) {
    device_work(*companion).backend->note_launched(*companion);
  }
  device_->queue().end_turn();
  if (work.graph_mode == GraphMode::replayed) graph_of(work).has_run = true;
  // A launch on registered memory does not set up what a plain one needs.
  if (status.ok() && !own.is_registered) connected_paths_.insert(own.steps);
  check_calls();
  if (status.bad()) report(work, status);
  runtime_.wake();
  while (WorkState* stream_waiter = own.stream_waiters.pop())
    attach_stream_waiter(lock, work, *stream_waiter);
}

void DeviceBackend::order_before(Lock& lock, WorkState& work, WorkState& stream_waiter) {
  DeviceWork& own = device_work(work);
  runtime_.track(stream_waiter);
  own.dependent_streams.push_back(stream_waiter.on.handle());
  if (own.stage == Stage::launched || group_.failure()) {
    attach_stream_waiter(lock, work, stream_waiter);
  } else {
    stream_waiter.backend = this;
    own.stream_waiters.push(stream_waiter);
  }
}

void DeviceBackend::attach_stream_waiter(Lock& lock, WorkState& work, WorkState& stream_waiter) {
  const core::WorkRef keep(stream_waiter);
  MaybeError fault = group_.failure();
  if (!fault) {
    const UnlockedCall calls(*this, lock);
    Driver& driver = device_->driver();
    fault = check_stream(driver, stream_waiter.on.handle());
    const Status status =
        fault ? Status{} : driver.wait_event(stream_waiter.on.handle(), device_work(work).done);
    if (!fault) fault = vendor_fault(driver, status);
  }
  if (!stream_waiter.done)
    runtime_.finish(stream_waiter, fault ? stream_waiter.make_error(*fault) : Error());
}

// cudaFree waits for a kernel that has been launched, but not for one that is about to be. The
// group has failed, so its abort ends a launch that waits for a peer.
void DeviceBackend::let_go(Lock& lock, const WorkState& work) {
  const DeviceWork& own = device_work(work);
  const core::TimePoint limit = core::Clock::now() + max_release_wait;
  while ((own.stage == Stage::launching ||
          (own.stage == Stage::launched && own.launch_unsettled && !aborted_)) &&
         core::Clock::now() < limit) {
    lock.wait(quiet_, core::Clock::now() + std::chrono::microseconds(200));
  }
}

// A message each way opens a pair's paths, and the two collectives open the tree and the ring.
void DeviceBackend::plan_connect(WorkState& work, std::span<const int> peers, bool everyone) {
  using core::Kind;
  constexpr std::size_t stride = 256;
  const auto add = [&](Kind kind, int peer, std::size_t place) {
    std::byte* const byte = device_->scratch() + (place * stride);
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
