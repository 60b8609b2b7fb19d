#include "lifecycle/engine_state.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/cancellation.hpp"
#include "os/exit_guard.hpp"

namespace tutti::lifecycle {

using core::ErrorInfo;
using core::Lock;
using core::WorkState;

EngineState::EngineState(std::shared_ptr<core::Reactor> loop, std::shared_ptr<nccl::Driver> driver,
                         const EngineOptions& options)
    : runtime_(std::make_shared<core::Runtime>(options)),
      loop_(std::move(loop)),
      driver_(std::move(driver)),
      dump_writer_(std::make_shared<job::DumpWriter>(runtime_, blocking_pool_, executor_probe_,
                                                     options.trace_directory)) {}

std::shared_ptr<EngineState> EngineState::create(std::shared_ptr<core::Reactor> loop,
                                                 std::shared_ptr<nccl::Driver> driver,
                                                 const EngineOptions& options) {
  auto self = std::make_shared<EngineState>(std::move(loop), std::move(driver), options);
  EngineState& engine = *self;
  core::Reactor& reactor = *engine.loop_;
  const std::weak_ptr weak = self;
  engine.progress_.attach(
      reactor.make_timer([weak] {
        if (const auto alive = weak.lock()) alive->progress_.turn();
      }),
      reactor.make_timer(engine.locked([&](Lock&) { engine.progress_.end_sleep(); })));
  engine.watchdog_.attach(
      reactor.make_timer(engine.locked([&](Lock& lock) { engine.watchdog_.on_timer(lock); })));
  engine.poll_set_.add(engine.task_scheduler_);
  engine.runtime_->executor = engine.loop_;
  engine.runtime_->set_scheduler(&engine);
  reactor.on_death([weak] {
    if (const auto alive = weak.lock()) alive->detach(TeardownReason::context);
  });
  return self;
}

core::Reactor::Callback EngineState::locked(std::function<void(Lock&)> function) {
  return [weak = weak_from_this(), function = std::move(function)] {
    const auto self = weak.lock();
    if (!self) return;
    Lock lock(*self->runtime_);
    if (self->runtime_->scheduler() != nullptr) function(lock);
  };
}

void EngineState::expect(core::TimePoint deadline) {
  progress_.wake();
  if (fallback_watchdog_) fallback_watchdog_->expect(deadline);
}

void EngineState::note_failure() {
  if (fallback_watchdog_) fallback_watchdog_->note_failure();
}

core::MaybeError EngineState::start_threads() {
  if (control_) return {};
  try {
    if (!events_) events_ = std::make_unique<executor::LoopThread>("tutti-events");
    control_ = std::make_unique<executor::LoopThread>("tutti-control");
  } catch (const Error& error) {
    return core::cause_of(error);
  }
  fallback_watchdog_.emplace(*this, *events());
  fallback_watchdog_->expect(runtime_->next_deadline());
  executor_probe_->attach(
      loop_->make_timer(locked([this](Lock&) { executor_probe_->on_ran(); })),
      events()->make_timer(locked([this](Lock&) { executor_probe_->on_timeout(); })));
  return {};
}

std::shared_ptr<job::Job> EngineState::add_job(const control::LaunchConfig& config) {
  forget_closed_jobs();
  auto job = jobs_.emplace_back(std::make_shared<job::Job>(
      job::Job::Services{runtime_, loop_, metrics_registry_, executor_probe_, dump_writer_,
                         control_->hold()},
      config));
  poll_set_.add(job->transport());
  return job;
}

std::shared_ptr<job::Job> EngineState::job_of(const core::GroupState& group) const {
  const auto found =
      std::ranges::find_if(jobs_, [&](const auto& job) { return job.get() == group.control(); });
  return found == jobs_.end() ? nullptr : *found;
}

void EngineState::forget_closed_jobs() {
  std::erase_if(jobs_, [&](const auto& job) {
    if (job->closed()) poll_set_.remove(*job->transport());
    return job->closed();
  });
}

const std::shared_ptr<nccl::Device>& EngineState::open_device(int wanted, int local_rank) {
  if (device_ && !device_->fault()) return device_;
  if (device_) {
    poll_set_.remove(*device_);
  } else {
    os::guard_exit(blocking_pool_, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->detach(TeardownReason::process);
    });
  }
  device_ = std::make_shared<nccl::Device>(runtime_, driver_, blocking_pool_);
  poll_set_.add(device_);
  device_->open(wanted, local_rank);
  return device_;
}

ErrorInfo EngineState::error_by_self(Errc code, std::string_view description) const {
  const auto job = std::ranges::find_if(jobs_, [](const auto& each) { return !each->closing(); });
  if (job == jobs_.end()) return {code, core::format("this rank {}", description)};
  return (*job)->error_by_self(code, description);
}

void EngineState::refuse_joins(ErrorInfo cause) {
  if (!refusal_) refusal_ = std::move(cause);
}

void EngineState::abort(const ErrorInfo& cause) {
  // This process may have another rank in each job.
  const bool own = cause.culprits.empty();
  const ErrorInfo general = own ? error_by_self(cause.code, cause.text) : cause;
  refuse_joins(general);
  for (const auto& job : jobs_)
    job->abort(own ? job->error_by_self(cause.code, cause.text) : cause);
  for (WorkState& work : runtime_->pending()) {
    if (work.work_kind == core::WorkKind::lifecycle && !work.is_shutdown)
      core::interrupt(work, general);
  }
  end_tasks(general);
}

std::vector<Error> EngineState::end_tasks(const ErrorInfo& cause) {
  std::vector<Error> errors;
  for (WorkState& work : runtime_->pending()) {
    if (work.work_kind != core::WorkKind::local) continue;
    errors.push_back(work.make_error(cause));
    core::end_early(work, cause);
  }
  return errors;
}

void EngineState::end_everything(TeardownReason reason) {
  const char* const what_died =
      std::array{"Engine", "execution context", "process"}.at(static_cast<std::size_t>(reason));
  const bool in_use = std::ranges::any_of(jobs_, [](const auto& job) { return !job->closing(); });
  if (in_use && !refusal_) {
    runtime_->log(LogLevel::warning,
                  core::format("the {} ended without a shutdown, so pending work fails and GPU "
                               "resources leak; co_await engine.shutdown(timeout) first",
                               what_died));
  }
  if (device_) device_->orphan();
  task_scheduler_->clear();
  for (const auto& job : jobs_) {
    const ErrorInfo cause = job->error_by_self(
        Errc::abandoned, core::format("had work pending when its {} ended", what_died));
    for (const auto& [id, group] : job::Job::Groups(job->groups())) {
      if (!group->operations().empty() || !group->established) group->fail(cause);
      group->give_up();
      job->close_group(*group);
    }
    job->close(core::Duration::zero(),
               refusal_ && refusal_->code != Errc::closed ? refusal_ : cause);
  }
  while (WorkState* work = runtime_->pending().front()) {
    runtime_->finish(*work,
                     work->make_error({Errc::closed, core::format("the {} has ended", what_died)}));
  }
  if (device_) device_->forget_groups();
  blocking_pool_->dismiss();
}

void EngineState::detach(TeardownReason reason) {
  if (runtime_->is_forked_child()) return;
  std::unique_ptr<executor::LoopThread> events;
  std::unique_ptr<executor::LoopThread> control;
  {
    Lock lock(*runtime_);
    if (device_) device_->waits().stop(lock);
    dump_writer_->stop();
    if (runtime_->scheduler() != nullptr) end_everything(reason);
    progress_.detach();
    watchdog_.detach();
    fallback_watchdog_.reset();
    executor_probe_->detach();
    runtime_->set_scheduler(nullptr);
    events = std::move(events_);
    control = std::move(control_);
  }
  dump_writer_->finish();
  runtime_->await_deliveries();
}

}  // namespace tutti::lifecycle
