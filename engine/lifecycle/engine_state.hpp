#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "executor/loop_thread.hpp"
#include "executor/progress_loop.hpp"
#include "executor/task_scheduler.hpp"
#include "job/job.hpp"
#include "lifecycle/fallback_watchdog.hpp"
#include "nccl/device.hpp"

namespace tutti::lifecycle {

/// What is about to end.
enum class TeardownReason : std::uint8_t { engine, context, process };

/// Everything behind an Engine. Needs the runtime's lock, except where it says otherwise.
class EngineState final : public core::Scheduler, public std::enable_shared_from_this<EngineState> {
 public:
  /// Needs no lock. `driver` is null in a build without CUDA.
  static std::shared_ptr<EngineState> create(std::shared_ptr<core::Reactor> loop,
                                             std::shared_ptr<nccl::Driver> driver,
                                             const EngineOptions& options);
  /// Null once the engine is gone.
  static EngineState* of(const core::Runtime& runtime) {
    return static_cast<EngineState*>(runtime.scheduler());
  }

  EngineState(std::shared_ptr<core::Reactor> loop, std::shared_ptr<nccl::Driver> driver,
              const EngineOptions& options);

  /// Ends all works, and stops all use of the executor. It takes the lock itself, and waits for no
  /// peer and no vendor.
  void detach(TeardownReason reason);

  /// Fails everything with `cause`. If it has no culprits, it blames this rank, whose name is put
  /// before its text.
  void abort(const core::ErrorInfo& cause);
  /// Fails the allocations and the waits for streams, and returns their errors.
  std::vector<Error> end_tasks(const core::ErrorInfo& cause);
  /// An error that blames this rank, and starts with its name in the oldest open job.
  [[nodiscard]] core::ErrorInfo error_by_self(Errc code, std::string_view description) const;
  /// Why no join can start, if so.
  [[nodiscard]] const core::MaybeError& refusal() const noexcept { return refusal_; }
  void refuse_joins(core::ErrorInfo cause);

  /// Starts the engine's two threads if need be, or says why it cannot. Every join calls it first.
  core::MaybeError start_threads();
  /// The thread for links and heartbeats, which never takes the runtime's lock.
  [[nodiscard]] const std::shared_ptr<core::Reactor>& control() const {
    return control_->reactor();
  }
  /// The thread that acts on the control thread's events, and on deadlines that the loop misses.
  [[nodiscard]] const std::shared_ptr<core::Reactor>& events() const { return events_->reactor(); }
  std::shared_ptr<job::Job> add_job(const control::LaunchConfig& config);
  void forget_closed_jobs();
  /// Null once the group is closed.
  [[nodiscard]] std::shared_ptr<job::Job> job_of(const core::GroupState& group) const;
  /// Starts to open the engine's GPU, unless it has one.
  const std::shared_ptr<nccl::Device>& open_device(int wanted, int local_rank);

  /// Wraps a callback for a reactor: it runs with the lock, and only while the engine is there.
  core::Reactor::Callback locked(std::function<void(core::Lock&)> function);

  [[nodiscard]] core::Runtime& runtime() const noexcept { return *runtime_; }
  [[nodiscard]] const std::vector<std::shared_ptr<job::Job>>& jobs() const noexcept {
    return jobs_;
  }
  [[nodiscard]] const std::shared_ptr<nccl::Device>& device() const noexcept { return device_; }
  [[nodiscard]] os::BlockingPool& blocking_pool() const noexcept { return *blocking_pool_; }
  [[nodiscard]] trace::MetricsRegistry& metrics_registry() const noexcept {
    return *metrics_registry_;
  }
  [[nodiscard]] job::DumpWriter& dump_writer() const noexcept { return *dump_writer_; }
  [[nodiscard]] executor::TaskScheduler& task_scheduler() const noexcept {
    return *task_scheduler_;
  }
  [[nodiscard]] const executor::ProgressLoop& progress() const noexcept { return progress_; }
  [[nodiscard]] FallbackWatchdog* fallback_watchdog() noexcept {
    return fallback_watchdog_ ? &*fallback_watchdog_ : nullptr;
  }

  void wake() override { progress_.wake(); }
  void expect(core::TimePoint deadline) override;
  void note_failure() override;
  [[nodiscard]] bool runs_in_this_thread() const override { return loop_->runs_in_this_thread(); }

 private:
  void end_everything(TeardownReason reason);

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<core::Reactor> loop_;
  std::shared_ptr<nccl::Driver> driver_;
  std::shared_ptr<os::BlockingPool> blocking_pool_ = std::make_shared<os::BlockingPool>();
  std::shared_ptr<executor::TaskScheduler> task_scheduler_ =
      std::make_shared<executor::TaskScheduler>();
  std::shared_ptr<trace::MetricsRegistry> metrics_registry_ =
      std::make_shared<trace::MetricsRegistry>();
  std::shared_ptr<executor::ExecutorProbe> executor_probe_ =
      std::make_shared<executor::ExecutorProbe>();
  std::shared_ptr<job::DumpWriter> dump_writer_;
  executor::PollSet poll_set_;
  executor::Watchdog watchdog_{*runtime_, poll_set_};
  executor::ProgressLoop progress_{*runtime_, poll_set_, watchdog_};
  std::unique_ptr<executor::LoopThread> events_;
  std::unique_ptr<executor::LoopThread> control_;
  std::optional<FallbackWatchdog> fallback_watchdog_;
  std::vector<std::shared_ptr<job::Job>> jobs_;
  std::shared_ptr<nccl::Device> device_;
  core::MaybeError refusal_;
};

}  // namespace tutti::lifecycle
