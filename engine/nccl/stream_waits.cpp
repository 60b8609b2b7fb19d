#include "nccl/stream_waits.hpp"

#include <algorithm>
#include <thread>

#include "core/cancellation.hpp"
#include "nccl/device_backend.hpp"

namespace tutti::nccl {
namespace {

/// About 100 µs of queries.
constexpr std::size_t max_queues_per_poll = 64;

const void* queue_key(const core::WorkState& work) {
  if (!work.on) return device_work(work).borrowed_event;
  return is_per_thread(work.on.handle()) ? static_cast<const void*>(&work) : work.on.handle();
}

/// Wraps `failure` for a wait. Once the program has seen the result, `failure` counts as seen too.
Error blame_on(const core::WorkState& wait, std::string_view what, const Error& failure) {
  using Access = detail::ErrorAccess;
  const core::ErrorInfo& cause = Access::cause(failure);
  return Access::make(
      {.cause = {cause.code, core::format("{}: {}: {}", wait.title(), what, cause.text),
                 cause.culprits},
       .recoverable = failure.recoverable(),
       .receipt = Access::receipt(failure)});
}

Error held_failure(const core::WorkState& wait, const std::string& group, const Error& failure) {
  const char* const holder = wait.on ? "the stream held" : "the event may be behind";
  return blame_on(wait, core::format("{} a failed work of '{}'", holder, group), failure);
}

}  // namespace

void StreamWaits::note_failed(StreamHandle stream, const core::WorkState& work) {
  if (failures_.size() >= sweep_at_) {
    std::erase_if(failures_, [](const auto& entry) { return entry.first.second->seen.load(); });
    sweep_at_ = (2 * failures_.size()) + 16;
  }
  failures_.try_emplace({stream, &core::receipt_of(work.error)},
                        Failure{work.error, work.group->name, work.sequence});
}

// The stream of an aborted collective keeps running, so a fired event does not prove success.
Error StreamWaits::find_unseen(const core::WorkState& wait) const {
  for (const auto& [key, failure] : failures_) {
    const auto& [stream, receipt] = key;
    if (!receipt->seen && failure.sequence < wait.sequence &&
        (!wait.on || stream == wait.on.handle()))
      return held_failure(wait, failure.group, failure.error);
  }
  for (const auto& group : device_.groups()) {
    if (group->failure() && !core::receipt_of(group->error()).seen &&
        device_.graphs().holds(*group)) {
      return blame_on(wait, "it may be behind a CUDA graph with calls that have failed",
                      group->error());
    }
  }
  return {};
}

bool StreamWaits::is_settled(core::WorkState& wait) {
  DeviceWork& own = device_work(wait);
  if (own.fired == 0) own.fired = ++fired_;
  const auto may_precede = [&](const auto& group) {
    return device_backend(*group).poller().may_precede(wait);
  };
  // tutti checks the lease of each work that it launches, but not of a graph that the caller does.
  const auto may_be_corrupted = [&, now = core::Clock::now()](const auto& group) {
    return group->control() != nullptr && !group->failure() &&
           !group->control()->holds_lease(*group, now) && device_.graphs().holds(*group);
  };
  return std::ranges::all_of(own.prerequisites,
                             [](const auto& earlier) { return earlier->done.load(); }) &&
         (wait.on || std::ranges::none_of(device_.groups(), may_precede)) &&
         std::ranges::none_of(device_.groups(), may_be_corrupted);
}

void StreamWaits::start(core::Lock& lock, core::WorkState& work, Event event) {
  device_work(work).borrowed_event = event;
  device_work(work).fired = 0;
  if (Error error = find_unseen(work)) return device_.runtime().finish(work, std::move(error));
  work.completion_hook = this;
  const core::MaybeError fault = event == nullptr ? mark_stream(lock, work) : core::MaybeError();
  if (work.done) return;
  if (fault) return device_.runtime().finish(work, work.make_error(*fault));
  queues_[queue_key(work)].push(work);
  device_.runtime().wake();
}

core::MaybeError StreamWaits::mark_stream(core::Lock& lock, core::WorkState& work) {
  DeviceWork& own = device_work(work);
  for (const auto& group : device_.groups()) {
    if (core::WorkState* earlier =
            device_backend(*group).poller().last_awaited_by(work.on.handle())) {
      own.prerequisites.emplace_back(*earlier);
    }
  }
  const Device::UnlockedCall unlocked(device_, lock);
  Driver& driver = device_.driver();
  if (core::MaybeError fault = check_stream(driver, work.on.handle())) return fault;
  Status status = device_.provide(own.done);
  if (status.ok()) status = driver.record_event(own.done, work.on.handle());
  return vendor_fault(driver, status);
}

core::Activity StreamWaits::poll_queues(core::Lock& lock) {
  core::Activity activity = core::Activity::polling;
  if (std::exchange(polling_, true)) return activity;
  for (std::size_t left = std::min(queues_.size(), max_queues_per_poll);
       left != 0 && !queues_.empty() && !stopped_; --left) {
    auto queue = queues_.upper_bound(polled_last_);
    if (queue == queues_.end()) queue = queues_.begin();
    polled_last_ = queue->first;
    if (poll_wait(lock, *queue->second.front())) activity = core::Activity::advanced;
  }
  polling_ = false;
  return activity;
}

bool StreamWaits::poll_wait(core::Lock& lock, core::WorkState& work) {
  const core::WorkRef keep(work);
  const DeviceWork& own = device_work(work);
  core::MaybeError fault;
  Status status;
  queried_ = &work;
  {
    const Device::UnlockedCall unlocked(device_, lock);
    status = device_.driver().query_event(own.last_event());
    fault = vendor_fault(device_.driver(), status);
  }
  queried_ = nullptr;
  if (work.done) return true;
  if (work.interrupted) fault = work.deadline_error;
  Error error = fault ? work.make_error(*fault) : Error();
  for (const core::WorkRef& earlier : own.prerequisites) {
    if (!error && earlier->done && earlier->error)
      error = held_failure(work, earlier->group->name, earlier->error);
  }
  if (!error && (status.pending() || !is_settled(work))) return false;
  device_.runtime().finish(work, error ? std::move(error) : find_unseen(work));
  return true;
}

void StreamWaits::on_complete(core::WorkState& work) {
  DeviceWork& own = device_work(work);
  own.prerequisites.clear();
  if (!WaitQueue::holds(work)) return;
  WaitQueue::remove(work);
  if (const auto queue = queues_.find(queue_key(work)); queue->second.empty()) queues_.erase(queue);
}

// The caller may destroy its event once the wait has ended.
bool StreamWaits::is_using(const core::WorkState& work) const {
  return queried_ == &work && device_work(work).borrowed_event != nullptr;
}

void StreamWaits::stop(core::Lock& lock) {
  stopped_ = true;
  const core::TimePoint limit = core::Clock::now() + core::use_timeout;
  while (queried_ != nullptr && core::Clock::now() < limit) {
    const core::Unlocked unlocked(lock);
    std::this_thread::yield();
  }
}

}  // namespace tutti::nccl
