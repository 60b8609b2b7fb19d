#include "nccl/device_launcher.hpp"

#include <algorithm>
#include <utility>

#include "nccl/abort_timing.hpp"
#include "nccl/custom_launches.hpp"
#include "nccl/device_backend.hpp"
#include "nccl/enqueue.hpp"
#include "nccl/failure_propagation.hpp"

namespace tutti::nccl {

using core::GraphMode;
using core::Lock;
using core::MaybeError;
using core::WorkState;
using Stage = DeviceWork::Stage;

DeviceLauncher::DeviceLauncher(DeviceBackend& backend)
    : backend_(backend),
      group_(backend.group()),
      runtime_(group_.runtime()),
      device_(backend.device()),
      connected_paths_(group_.size()) {}

void DeviceLauncher::init_work(WorkState& work) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::preparing;
  own.backend = &backend_;
  own.hold = core::WorkRef(work);
  own.stream = work.on ? work.on.handle() : backend_.lifecycle().stream();
  own.borrowed_event = nullptr;
  own.queries = 0;
  own.dependent_streams.clear();
  if (work.on) own.dependent_streams.push_back(own.stream);
  backend_.poller().note_started();
  backend_.lifecycle().note_used();
  own.ops.clear();
  own.is_registered = false;
  if (work.graph_mode == GraphMode::plain || work.graph_mode == GraphMode::planned) {
    lower(work, own.ops);
    if (work.calls.size() > 1) mark_batch(work.calls);
    own.is_registered = backend_.memory().mark_registered_memory(work);
  }
  own.is_plain =
      work.graph_mode == GraphMode::plain && work.custom_launch == nullptr && is_plain(work);
  if (device_->groups().size() > 1) inherit_failure(backend_, work);
  core::SignatureChecker& check = group_.signature_checker();
  if (work.graph_mode != GraphMode::planned) check.add(work);
  own.checks_required = check.added();
}

bool DeviceLauncher::is_connected(const WorkState& work) const {
  if (runtime_.options().launch != Launch::automatic || work.custom_launch != nullptr ||
      !backend_.lifecycle().communicator().blocking())
    return false;
  if (work.graph_mode == GraphMode::replayed) return graph_of(work).has_run;
  const DeviceWork& own = device_work(work);
  // `needs_scratch` is also true for registered memory, for which NCCL may wait for the machine's
  // other ranks at every launch.
  return work.graph_mode == GraphMode::plain && connected_paths_.contains(own.ops) &&
         (own.is_plain || !needs_scratch(work));
}

// The usual call is compiled as one function, and the rare steps are kept out of it.
[[gnu::flatten]] void DeviceLauncher::start(Lock& lock, WorkState& work) {
  DeviceWork& own = device_work(work);
  LaunchQueue& queue = device_->queue();
  init_work(work);
  // The caller may be the loop, which retires nothing while it calls.
  if (!work.on && queue.has_just_filled()) [[unlikely]]
    device_->poll(lock);
  // If the launch may block, the call's signature must be sent to the peers first. Companions must
  // also start first.
  const bool has_companions =
      work.graph_mode == GraphMode::replayed && graph_of(work).involves_others_than(group_);
  own.was_connected = !has_companions && is_connected(work);
  const bool has_turn = !group_.failure() && work.graph_mode != GraphMode::companion &&
                        queue.enter(work, own.was_connected);
  if (has_turn) begin_launch(work, own.stream);
  Status launched;
  const MaybeError fault = validate_and_launch(lock, work, has_turn ? &launched : nullptr);
  if (!fault && has_turn && work.graph_mode != GraphMode::captured)
    return end_launch(lock, work, launched);
  if (!fault && has_companions) backend_.graphs().start_companions(lock, work);
  if (fault || group_.failure()) {
    if (has_turn) queue.end_turn();
    return reject(work, fault);
  }
  has_turn ? backend_.graphs().record(lock, work) : wait_in_queue(lock, work);
}

MaybeError DeviceLauncher::validate_and_launch(Lock& lock, WorkState& work, Status* launched) {
  core::SignatureChecker& check = group_.signature_checker();
  MaybeError fault;
  CaptureState capture;
  if (work.graph_mode == GraphMode::companion) {
    check.confirm();
  } else if (!group_.failure()) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    fault = prepare(*device_, checked_, work, capture);
    if (!fault && capture.id == 0) {
      check.confirm();
      if (launched != nullptr) *launched = issue(work);
    }
  }
  if (fault || capture.id != 0) check.drop_unconfirmed();
  if (!fault && capture.id != 0) backend_.graphs().convert_to_capture(work, capture.id);
  if (launched == nullptr) check_calls();
  return fault;
}

void DeviceLauncher::check_calls() {
  if (!group_.failure() && group_.size() > 1) group_.control()->check_calls(group_);
}

[[gnu::noinline]] void DeviceLauncher::wait_in_queue(Lock& lock, WorkState& work) {
  device_work(work).stage = Stage::queued;
  runtime_.wake();
  if (!work.on || work.graph_mode == GraphMode::companion) return device_->queue().note_change();
  if (device_->queue().await_turn(lock, work)) launch(lock, work);
}

[[gnu::noinline]] void DeviceLauncher::reject(WorkState& work, const MaybeError& fault) {
  if (fault && fault->code == Errc::device_error) {
    group_.fail(group_.error_by_rank(group_.rank, fault->code, "met an error in " + fault->text));
  }
  for (const core::Call& call : work.calls) group_.sequencer().retract(call, Memory::device);
  backend_.poller().retire(
      work, fault && fault->code == Errc::invalid_argument ? fault : group_.failure());
}

void DeviceLauncher::launch(Lock& lock, WorkState& work) {
  if (work.graph_mode == GraphMode::captured || work.graph_mode == GraphMode::planned)
    return backend_.graphs().record(lock, work);
  DeviceWork& own = device_work(work);
  begin_launch(work, own.stream);
  for (const core::WorkRef& companion : own.prerequisites) {
    device_work(*companion).backend->launcher().begin_launch(*companion, own.stream);
  }
  Status status;
  {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    status = issue(work);
  }
  end_launch(lock, work, status);
}

// NCCL orders its own kernels across streams, but not a graph, a copy or a conversion. So a work
// waits for the previous one if that may be on another stream.
void DeviceLauncher::begin_launch(WorkState& work, StreamHandle stream) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::launching;
  own.stream = stream;
  WakePlanner::identify(work, device_->queue().launched());
  if (device_->groups().size() > 1) detect_chained_groups(backend_, work);
  WorkState* const last = backend_.poller().launched().back();
  if (last != nullptr && (device_work(*last).stream != stream || is_per_thread(stream))) {
    own.previous =
        last->graph_mode == GraphMode::companion ? device_work(*last).replay : core::WorkRef(*last);
  }
}

Status DeviceLauncher::issue(WorkState& work) {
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
  if (status.ok() && own.is_plain) [[likely]] {
    status = backend_.lifecycle().communicator().launch(own.ops, own.stream);
  } else if (status.ok() && work.custom_launch != nullptr) {
    status = custom_launch(work)->run(work, own.stream);
  } else if (status.ok()) {
    status = work.graph_mode == GraphMode::replayed
                 ? driver.launch_graph(own.executable, own.stream)
                 : enqueue(*device_, backend_.lifecycle().communicator(), work, own.stream);
  }
  // Record the event even after a failure, since part of the launch may be on the stream.
  own.launch_unsettled = status.pending();
  const Status recorded = driver.record_event(own.done, own.stream);
  return status.ok() ? recorded : status;
}

void DeviceLauncher::note_launched(WorkState& work) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::launched;
  own.previous = {};
  backend_.poller().note_launched(work);
  device_->queue().note_launched();
}

void DeviceLauncher::end_launch(Lock& lock, WorkState& work, const Status& status) {
  DeviceWork& own = device_work(work);
  note_launched(work);
  for (const core::WorkRef& companion : own.prerequisites) {
    device_work(*companion).backend->launcher().note_launched(*companion);
  }
  device_->queue().end_turn();
  if (work.graph_mode == GraphMode::replayed) graph_of(work).has_run = true;
  // A launch on registered memory does not set up what a plain one needs.
  if (status.ok() && !own.was_connected && !own.is_registered && work.custom_launch == nullptr)
    connected_paths_.insert(own.ops);
  check_calls();
  if (status.bad()) backend_.poller().report(work, status);
  if (const CustomLaunch* const custom = custom_launch(work);
      custom != nullptr && custom->group_failure)
    group_.fail(*custom->group_failure);
  runtime_.wake();
  while (WorkState* stream_waiter = own.stream_waiters.pop())
    attach_stream_waiter(lock, work, *stream_waiter);
}

void DeviceLauncher::order_before(Lock& lock, WorkState& work, WorkState& stream_waiter) {
  DeviceWork& own = device_work(work);
  runtime_.track(stream_waiter);
  own.dependent_streams.push_back(stream_waiter.on.handle());
  if (own.stage == Stage::launched || group_.failure()) {
    attach_stream_waiter(lock, work, stream_waiter);
  } else {
    stream_waiter.backend = &backend_;
    own.stream_waiters.push(stream_waiter);
  }
}

[[gnu::noinline]] void DeviceLauncher::attach_stream_waiter(Lock& lock, WorkState& work,
                                                            WorkState& stream_waiter) {
  const core::WorkRef keep(stream_waiter);
  MaybeError fault = group_.failure();
  if (!fault) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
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
void DeviceLauncher::let_go(Lock& lock, const WorkState& work) {
  const DeviceWork& own = device_work(work);
  const core::TimePoint limit = core::Clock::now() + max_release_wait;
  while ((own.stage == Stage::launching || (own.stage == Stage::launched && own.launch_unsettled &&
                                            !backend_.lifecycle().released())) &&
         core::Clock::now() < limit) {
    backend_.lifecycle().wait(lock, std::chrono::microseconds(200));
  }
}

}  // namespace tutti::nccl
