#include "nccl/stream_waits.hpp"

#include <algorithm>
#include <thread>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {
namespace {

/// About 100 µs of queries.
constexpr std::size_t most_lanes_a_poll = 64;
/// How long the end of a wait holds back for a query of its event, which the caller may then
/// destroy.
constexpr core::Duration query_patience = std::chrono::milliseconds(50);

const void* lane_of(const core::WorkState& work) {
  if (!work.on) return device_work(work).foreign;
  return is_per_thread(work.on.handle()) ? static_cast<const void*>(&work) : work.on.handle();
}

}  // namespace

void StreamWaits::start(core::Lock& lock, core::WorkState& work, Event event) {
  device_work(work).foreign = event;
  work.keeper = this;
  const core::Fault fault = event == nullptr ? mark_stream(lock, work) : core::Fault();
  if (work.done) return;
  if (fault) return device_.runtime().finish(work, work.make_error(*fault));
  lanes_[lane_of(work)].push(work);
  device_.runtime().wake();
}

core::Fault StreamWaits::mark_stream(core::Lock& lock, core::WorkState& work) {
  DeviceWork& own = device_work(work);
  for (const auto& group : device_.groups()) {
    if (core::WorkState* earlier = device_backend(*group).last_to_feed(work.on.handle())) {
      own.prerequisites.emplace_back(*earlier);
    }
  }
  const Device::Calls calls(device_, lock);
  Driver& driver = device_.driver();
  if (core::Fault fault = check_stream(driver, work.on.handle())) return fault;
  Status status = device_.provide(own.done);
  if (status.ok()) status = driver.record_event(own.done, work.on.handle());
  return vendor_fault(driver, status);
}

core::Activity StreamWaits::poll_lanes(core::Lock& lock) {
  core::Activity activity = core::Activity::polling;
  if (std::exchange(polling_, true)) return activity;
  for (std::size_t left = std::min(lanes_.size(), most_lanes_a_poll); left != 0 && !lanes_.empty();
       --left) {
    auto lane = lanes_.upper_bound(polled_last_);
    if (lane == lanes_.end()) lane = lanes_.begin();
    polled_last_ = lane->first;
    if (look_at(lock, *lane->second.front())) activity = core::Activity::advanced;
  }
  polling_ = false;
  return activity;
}

bool StreamWaits::look_at(core::Lock& lock, core::WorkState& work) {
  const core::WorkRef keep(work);
  const DeviceWork& own = device_work(work);
  core::Fault fault;
  Status status;
  queried_ = &work;
  {
    const Device::Calls calls(device_, lock);
    status = device_.driver().query_event(own.last_event());
    queried_ = nullptr;
    fault = vendor_fault(device_.driver(), status);
  }
  if (work.done) return true;
  // An aborted collective lets its stream go on, over garbage.
  for (const core::WorkRef& earlier : own.prerequisites) {
    if (!earlier->done) {
      status.outcome = Status::Outcome::pending;
    } else if (earlier->error && !fault) {
      fault = earlier->group->failure();
      fault->text = core::text("the stream held a failed work of '", earlier->group->name,
                               "': ", fault->text);
    }
  }
  if (!fault && status.pending()) return false;
  device_.runtime().finish(work, fault ? work.make_error(*fault) : Error());
  return true;
}

void StreamWaits::attend(core::WorkState& work) {
  DeviceWork& own = device_work(work);
  own.prerequisites.clear();
  if (!Lane::holds(work)) return;
  Lane::remove(work);
  if (const auto lane = lanes_.find(lane_of(work)); lane->second.empty()) lanes_.erase(lane);
  if (own.foreign == nullptr || queried_ != &work) return;
  const core::TimePoint limit = core::Clock::now() + query_patience;
  while (queried_ == &work && core::Clock::now() < limit) std::this_thread::yield();
}

}  // namespace tutti::nccl
