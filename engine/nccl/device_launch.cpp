// From the call to the launch.

#include <algorithm>
#include <functional>
#include <utility>

#include "core/routes.hpp"
#include "nccl/device_backend.hpp"
#include "os/exit_guard.hpp"

namespace tutti::nccl {
namespace {

using core::Fault;
using core::Lock;
using core::WorkState;
using Stage = DeviceWork::Stage;

/// NCCL cannot swap in place, so such calls send from a copy.
class Copies {
 public:
  Copies(Driver& driver, StreamHandle stream) : driver_(driver), stream_(stream) {}
  Copies(const Copies&) = delete;
  Copies& operator=(const Copies&) = delete;
  ~Copies() {
    for (std::byte* copy : copies_) driver_.free_async(copy, stream_);
  }

  Status redirect(const core::Call& call, std::span<Step> steps) {
    const std::byte* const begin = call.in.data;
    const std::size_t bytes = call.in.count * size_of(call.type);
    std::byte* copy = nullptr;
    const Status status = driver_.clone_async(begin, bytes, stream_, copy);
    if (copy != nullptr) copies_.push_back(copy);
    for (Step& step : steps) {
      if (status.ok() && !std::less()(step.in, begin) && std::less()(step.in, begin + bytes)) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a clone that succeeds is not null
        step.in = copy + (step.in - begin);
      }
    }
    return status;
  }

 private:
  Driver& driver_;
  StreamHandle stream_;
  std::vector<std::byte*> copies_;
};

}  // namespace

DeviceBackend::VendorCalls::VendorCalls(DeviceBackend& backend, Lock& lock)
    : backend_(backend), lock_(lock) {
  ++backend_.callers_;
  lock_.unlock();
  scope_.emplace(backend_.device_->driver(), backend_.device_->context());
}

DeviceBackend::VendorCalls::~VendorCalls() {
  scope_.reset();
  lock_.lock();
  if (--backend_.callers_ == 0 && backend_.ending_) backend_.quiet_.notify_all();
}

void DeviceBackend::start(Lock& lock, WorkState& work) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::preparing;
  own.backend = this;
  own.hold = core::WorkRef(work);
  own.stream = work.on ? work.on.handle() : stream_;
  own.queries = 0;
  own.feeds.clear();
  if (work.on) own.feeds.push_back(own.stream);
  ++unretired_;
  // The caller has device memory by now, so its own CUDA runtime has registered for the exit.
  if (!std::exchange(used_, true)) os::renew_exit_guard();
  lower(work, own.steps);

  const bool warm = !work.on && runtime_.options().launch == Launch::automatic &&
                    communicator_.blocking() && warm_.contains(own.steps) &&
                    std::ranges::none_of(work.calls, core::swaps_in_place);
  LaunchQueue& queue = device_->queue();
  inherit_taint(work);
  core::CallCheck& check = group_.call_check();
  if (group_.size() > 1) check.add(work);
  own.checked_by = check.added();
  // A launch may block, and a strict check must be on its way before that.
  const bool at_once = !group_.failure() && queue.enter(work, warm, !group_.strict);
  if (at_once) begin_launch(work);
  Fault fault;
  Status status;
  if (!group_.failure()) {
    const VendorCalls calls(*this, lock);
    fault = prepare(*device_, checked_, work);
    if (!fault) check.confirm();
    if (!fault && at_once) status = issue(work);
  }

  if (fault) check.drop_unconfirmed();
  if ((group_.strict || check.has_full_batch()) && !group_.failure()) {
    group_.peers()->check_calls(group_, false);
  }
  if (!fault && at_once) return end_launch(lock, work, status);
  if (at_once) queue.end_turn();
  if (fault || group_.failure()) return turn_down(work, fault);
  own.stage = Stage::queued;
  runtime_.wake();
  if (!work.on) return queue.note_change();
  if (queue.await_turn(lock, work)) launch(lock, work);
}

void DeviceBackend::turn_down(WorkState& work, const Fault& fault) {
  if (fault && fault->code == Errc::device_error) {
    group_.fail(group_.blame(group_.rank, fault->code, "met an error in " + fault->text));
  }
  for (const core::Call& call : work.calls) group_.order().retract(call, Memory::device);
  retire(work, fault && fault->code == Errc::invalid_argument ? fault : group_.failure());
}

void DeviceBackend::launch(Lock& lock, WorkState& work) {
  begin_launch(work);
  Status status;
  {
    const VendorCalls calls(*this, lock);
    status = issue(work);
  }
  end_launch(lock, work, status);
}

// NCCL chains a communicator's launches across streams itself, except on a group of one.
void DeviceBackend::begin_launch(WorkState& work) {
  DeviceWork& own = device_work(work);
  WorkState* const last = group_.size() == 1 ? launched_.back() : nullptr;
  if (last != nullptr && (device_work(*last).stream != own.stream || is_per_thread(own.stream))) {
    own.previous = core::WorkRef(*last);
  }
}

Status DeviceBackend::issue(WorkState& work) {
  DeviceWork& own = device_work(work);
  Driver& driver = device_->driver();
  Status status;
  if (!work.on) status = driver.wait_event(own.stream, own.ready);
  if (status.ok() && own.previous) {
    status = driver.wait_event(own.stream, device_work(*own.previous).done);
  }
  {
    Copies copies(driver, own.stream);
    for (const core::Call& call : work.calls) {
      if (status.ok() && core::swaps_in_place(call)) status = copies.redirect(call, own.steps);
    }
    if (status.ok()) status = communicator_.launch(own.steps, own.stream);
  }
  // After a failure too: part of the launch may be on the stream.
  own.launch_unsettled = status.pending();
  const Status recorded = driver.record_event(own.done, own.stream);
  return status.ok() ? recorded : status;
}

void DeviceBackend::end_launch(Lock& lock, WorkState& work, const Status& status) {
  DeviceWork& own = device_work(work);
  own.stage = Stage::launched;
  own.previous = {};
  launched_.push(work);
  device_->queue().note_launched();
  device_->queue().end_turn();
  if (status.ok()) warm_.insert(own.steps);
  if (status.bad()) report(work, status);
  runtime_.wake();
  while (WorkState* follower = own.followers.pop()) attach_follower(lock, work, *follower);
}

void DeviceBackend::order_before(Lock& lock, WorkState& work, WorkState& follower) {
  DeviceWork& own = device_work(work);
  runtime_.track(follower);
  own.feeds.push_back(follower.on.handle());
  if (own.stage == Stage::launched || group_.failure()) {
    attach_follower(lock, work, follower);
  } else {
    follower.backend = this;
    own.followers.push(follower);
  }
}

void DeviceBackend::attach_follower(Lock& lock, WorkState& work, WorkState& follower) {
  const core::WorkRef keep(follower);
  Fault fault = group_.failure();
  if (!fault) {
    const VendorCalls calls(*this, lock);
    Driver& driver = device_->driver();
    fault = check_stream(driver, follower.on.handle());
    const Status status =
        fault ? Status{} : driver.wait_event(follower.on.handle(), device_work(work).done);
    if (status.bad()) fault = core::Cause{Errc::device_error, driver.describe(status)};
  }
  if (!follower.done) runtime_.finish(follower, fault ? follower.make_error(*fault) : Error());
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
