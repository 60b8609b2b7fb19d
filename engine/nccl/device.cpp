#include "nccl/device.hpp"

#include <algorithm>
#include <utility>

#include "nccl/device_backend.hpp"
#include "os/exit_guard.hpp"
#include "os/thread.hpp"

namespace tutti::nccl {

using core::ErrorInfo;
using core::Lock;

Device::Device(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<Driver> driver,
               std::shared_ptr<os::BlockingPool> blocking_pool)
    : runtime_(std::move(runtime)),
      driver_(std::move(driver)),
      blocking_pool_(std::move(blocking_pool)) {}

void Device::open(int wanted, int local_rank) {
  fault_ = blocking_pool_->try_run("the creation of a CUDA context",
                                   [self = shared_from_this(), wanted, local_rank] {
                                     core::MaybeError fault = self->acquire(wanted, local_rank);
                                     Lock lock(*self->runtime_);
                                     if (!fault && self->state_ != State::orphaned)
                                       fault = self->start_threads();
                                     if (fault) {
                                       const core::Unlocked unlocked(lock);
                                       self->release();
                                     }
                                     if (self->state_ == State::orphaned) return;
                                     self->fault_ = std::move(fault);
                                     self->state_ = self->fault_ ? State::closed : State::open;
                                     if (!self->fault_) self->close_if_unused();
                                     self->runtime_->wake();
                                   });
  if (fault_) state_ = State::closed;
}

core::MaybeError Device::start_threads() {
  if (core::MaybeError fault = blocking_pool_->keep_spare()) return fault;
  try {
    const os::Thread abandoned("tutti-launch",
                               [self = shared_from_this()] { self->run_launch_thread(); });
  } catch (const Error& error) {
    return core::cause_of(error);
  }
  return {};
}

core::MaybeError Device::acquire(int wanted, int local_rank) {
  const std::string problem = driver_ ? driver_->load() : "this build of tutti has no CUDA support";
  count_ = problem.empty() ? driver_->device_count() : 0;
  if (count_ == 0) {
    return ErrorInfo{
        Errc::device_error,
        core::format("cannot use a GPU: {}; join without `.device` to use host memory alone",
                     problem.empty() ? "CUDA finds none" : problem)};
  }
  if (wanted >= count_) {
    return core::invalid("was given device {}, but its GPUs go from 0 to {}", wanted, count_ - 1);
  }
  const auto blocking =
      Communicator::choose_blocking(*driver_, runtime_->options().launch != Launch::nonblocking);
  if (!blocking) {
    return ErrorInfo{Errc::device_error,
                     "could not stop NCCL's kernels, with NCCL_COMM_BLOCKING=1 and "
                     "NCCL_COMM_SPLIT_SHARE_RESOURCES=0; unset one"};
  }
  blocking_ = *blocking;
  ordinal_ = wanted == local_gpu ? local_rank % count_ : wanted;
  capability_ = driver_->compute_capability(ordinal_);
  Status status = driver_->retain_context(ordinal_, context_);
  if (status.ok()) {
    const ContextGuard context_guard = bind();
    status = driver_->allocate(scratch_size, scratch_);
    // Load them now, since loading waits for running kernels. If it fails, only the works that need
    // these kernels fail.
    if (status.ok()) kernels_status_ = driver_->load_kernels(kernels_);
  }
  if (status.ok()) return {};
  return ErrorInfo{Errc::device_error,
                   core::format("cannot open GPU {}: {}", ordinal_, driver_->describe(status))};
}

void Device::release() {
  if (context_ == nullptr) return;
  {
    const ContextGuard context_guard = bind();
    for (Event event : events_) driver_->destroy_event(event);
    if (has_graph_memory_) driver_->trim_graph_memory(ordinal_);
    if (kernels_ != nullptr) driver_->unload_kernels(kernels_);
    if (scratch_ != nullptr) driver_->free(scratch_);
  }
  driver_->release_context(ordinal_);
}

bool Device::is(int wanted, int local_rank) const noexcept {
  return ordinal_ == (wanted == local_gpu ? local_rank % count_ : wanted);
}

void Device::close() {
  close_requested_ = true;
  close_if_unused();
}

void Device::add(std::shared_ptr<core::GroupState> group) {
  if (chains_groups_) group->control()->note_chained_groups();
  groups_.push_back(std::move(group));
}

void Device::remove(const core::GroupState& group) {
  std::erase_if(groups_, [&](const auto& each) { return each.get() == &group; });
  close_if_unused();
}

[[gnu::noinline]] void Device::close_if_unused() {
  if (!close_requested_ || state_ != State::open || !groups_.empty() || callers_ != 0) return;
  state_ = State::closing;
  queue_.stop();
  blocking_pool_->run("the release of CUDA events and memory", [self = shared_from_this()] {
    self->release();
    const Lock lock(*self->runtime_);
    self->state_ = State::closed;
    self->runtime_->wake();
  });
}

void Device::orphan() {
  if (state_ == State::opening || state_ == State::open) state_ = State::orphaned;
  queue_.stop();
}

void Device::forget_groups() {
  for (const auto& group : std::exchange(groups_, {})) {
    blocking_pool_->run("the wait for the GPU to let go of failed works",
                        [group] { device_backend(*group).lifecycle().watch_failed_works(); });
  }
}

Status Device::convert(const Conversion& conversion, StreamHandle stream) {
  return kernels_status_.ok() ? driver_->convert(kernels_, conversion, stream) : kernels_status_;
}

Status Device::fold(const Fold& fold, StreamHandle stream) {
  return kernels_status_.ok() ? driver_->fold(kernels_, fold, stream) : kernels_status_;
}

void Device::in_background(const char* name, std::function<void()> task) {
  if (runtime_->is_forked_child() || os::exiting()) return;
  ++background_tasks_;
  blocking_pool_->run(name, [self = shared_from_this(), task = std::move(task)]() mutable {
    std::exchange(task, {})();  // Destroying the task may start another.
    const Lock lock(*self->runtime_);
    --self->background_tasks_;
    self->runtime_->wake();
  });
}

std::string Device::hold_of_graphs() const {
  for (const auto& group : groups_) {
    std::string hold = group->why_no_work() ? graphs_.hold_on(*group) : "";
    if (!hold.empty()) return hold;
  }
  return {};
}

[[gnu::noinline]] Status Device::add_event(Event& event) {
  const Status status = driver_->create_event(event);
  const std::scoped_lock lock(events_mutex_);
  if (status.ok()) events_.push_back(event);
  return status;
}

void Device::run_launch_thread() {
  Lock lock(*runtime_);
  while (core::WorkState* work = queue_.next(lock)) {
    const core::WorkRef keep(*work);
    device_work(*work).backend->launcher().launch(lock, *work);
  }
}

[[gnu::noinline]] core::Activity Device::poll(Lock& lock) {
  core::Activity activity = core::Activity::idle;
  wake_planner_.begin_round();
  // By index, because a poll lets go of the lock.
  for (std::size_t i = 0; i < groups_.size(); ++i) {  // NOLINT(modernize-loop-convert)
    activity = std::max(activity, device_backend(*groups_[i]).poller().poll(lock));
  }
  return std::max(activity, waits_.poll(lock));
}

void Device::poll_without_loop() {
  if (state_ != State::open || std::exchange(polling_without_loop_, true)) return;
  blocking_pool_->run("cuEventQuery", [self = shared_from_this()] {
    Lock lock(*self->runtime_);
    while (self->poll(lock) == core::Activity::advanced) {
    }
    self->polling_without_loop_ = false;
  });
}

bool Device::was_fenced_at(core::TimePoint time) const {
  return std::ranges::any_of(groups_, [&](const auto& group) {
    return device_backend(*group).lifecycle().was_fenced_at(time);
  });
}

void Device::note_chained_groups() {
  if (std::exchange(chains_groups_, true)) return;
  for (const auto& group : groups_) {
    if (core::GroupControl* const peers = group->control()) peers->note_chained_groups();
  }
}

std::string Device::call_in_progress() const {
  if (const core::WorkState* work = queue_.launching()) {
    return core::format("NCCL's launch of {} on '{}'", work->title(), work->group->name);
  }
  const bool querying = std::ranges::any_of(
      groups_, [](const auto& group) { return device_backend(*group).poller().querying(); });
  return querying ? "cuEventQuery" : "";
}

}  // namespace tutti::nccl
