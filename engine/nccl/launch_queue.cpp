#include "nccl/launch_queue.hpp"

#include "nccl/device_work.hpp"

namespace tutti::nccl {

using core::WorkState;

void LaunchQueue::grant(WorkState& work) {
  queue_.remove(work);
  launching_ = &work;
  device_work(work).stage = DeviceWork::Stage::launching;
}

bool LaunchQueue::enter(WorkState& work, bool connected) {
  if (connected && !taken() && queue_.empty() && (work.on || launched_ < max_ahead)) {
    grant(work);
    return true;
  }
  queue_.push(work);
  return false;
}

WorkState* LaunchQueue::ready_front() const {
  WorkState* const front = taken() ? nullptr : queue_.front();
  if (front == nullptr || device_work(*front).stage != DeviceWork::Stage::queued) return nullptr;
  // A blocked caller may be the loop, and then no work would ever retire. So it lifts the limit.
  return launched_ < max_ahead || blocked_callers_ != 0 ? front : nullptr;
}

bool LaunchQueue::await_turn(core::Lock& lock, WorkState& work) {
  ++blocked_callers_;
  note_change();
  while (!work.done && ready_front() != &work) lock.wait(changed_);
  --blocked_callers_;
  if (!work.done) grant(work);
  return !work.done;
}

WorkState* LaunchQueue::next(core::Lock& lock) {
  while (!stopped_) {
    if (WorkState* const front = ready_front(); front != nullptr && !front->on) {
      grant(*front);
      return front;
    }
    lock.wait(changed_);
  }
  return nullptr;
}

void LaunchQueue::end_turn() {
  launching_ = nullptr;
  note_change();
}

bool LaunchQueue::await_pause(core::Lock& lock, bool quiet, const std::function<bool()>& gives_up) {
  int& wanted = quiet ? quiet_pauses_wanted_ : pauses_wanted_;
  const auto abandoned = [&] { return stopped_ || gives_up(); };
  ++wanted;
  while ((launching_ != nullptr || paused_ || (quiet && launched_ != 0)) && !abandoned())
    lock.wait(changed_);
  --wanted;
  const bool granted = !abandoned();
  paused_ = paused_ || granted;
  note_change();
  return granted;
}

void LaunchQueue::end_pause() {
  paused_ = false;
  note_change();
}

void LaunchQueue::note_change() {
  if (blocked_callers_ + pauses_wanted_ + quiet_pauses_wanted_ != 0 || ready_front() != nullptr) {
    changed_.notify_all();
  }
}

void LaunchQueue::note_retired() {
  --launched_;
  note_change();
}

void LaunchQueue::stop() {
  stopped_ = true;
  changed_.notify_all();
}

}  // namespace tutti::nccl
