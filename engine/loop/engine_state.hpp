#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "loop/backstop.hpp"
#include "loop/job.hpp"
#include "loop/loop_thread.hpp"
#include "loop/procedures.hpp"
#include "loop/progress.hpp"
#include "nccl/device.hpp"

namespace tutti::loop {

/// What is about to end.
enum class Going : std::uint8_t { engine, context, process };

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
  void detach(Going going);

  /// Fails everything with `cause`. With no culprits, it is a deed of this rank: "aborted: why".
  void abort(const core::Cause& cause);
  /// Fails the allocations and the waits for streams, and returns their errors.
  std::vector<Error> end_tasks(const core::Cause& cause);
  /// "rank 2 (host b, pid 811)" and its world rank, in the oldest job, as the start of a cause.
  [[nodiscard]] core::Cause blame_self(Errc code, std::string_view deed) const;
  /// Why no join can start, if so.
  [[nodiscard]] const core::Fault& refusal() const noexcept { return refusal_; }
  void refuse_joins(core::Cause cause);

  /// Starts the engine's two threads if need be, or says why it cannot. Every join calls it first.
  core::Fault start_threads();
  /// The thread for links and heartbeats, which never takes the runtime's lock.
  [[nodiscard]] const std::shared_ptr<core::Reactor>& control() const {
    return control_->reactor();
  }
  /// The thread that acts on the control thread's news, and on deadlines that the loop misses.
  [[nodiscard]] const std::shared_ptr<core::Reactor>& events() const { return events_->reactor(); }
  std::shared_ptr<Job> add_job(const control::Placement& place);
  void forget_closed_jobs();
  /// Starts to open the engine's GPU, unless it has one.
  const std::shared_ptr<nccl::Device>& open_device(int wanted, int local_rank);

  /// Wraps a callback for a reactor: it runs with the lock, and only while the engine is there.
  core::Reactor::Callback locked(std::function<void(core::Lock&)> function);

  [[nodiscard]] core::Runtime& runtime() const noexcept { return *runtime_; }
  [[nodiscard]] const std::vector<std::shared_ptr<Job>>& jobs() const noexcept { return jobs_; }
  [[nodiscard]] const std::shared_ptr<nccl::Device>& device() const noexcept { return device_; }
  [[nodiscard]] os::Helpers& helpers() const noexcept { return *helpers_; }
  [[nodiscard]] trace::Meters& meters() const noexcept { return *meters_; }
  [[nodiscard]] Dumper& dumper() const noexcept { return *dumper_; }
  [[nodiscard]] Procedures& procedures() const noexcept { return *procedures_; }
  [[nodiscard]] const Progress& progress() const noexcept { return progress_; }
  [[nodiscard]] Backstop* backstop() noexcept { return backstop_ ? &*backstop_ : nullptr; }

  void wake() override { progress_.wake(); }
  void expect(core::TimePoint deadline) override;
  void note_failure() override;
  [[nodiscard]] bool runs_in_this_thread() const override { return loop_->runs_in_this_thread(); }

 private:
  void end_everything(Going going);

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<core::Reactor> loop_;
  std::shared_ptr<nccl::Driver> driver_;
  std::shared_ptr<os::Helpers> helpers_ = std::make_shared<os::Helpers>();
  std::shared_ptr<Procedures> procedures_ = std::make_shared<Procedures>();
  std::shared_ptr<trace::Meters> meters_ = std::make_shared<trace::Meters>();
  std::shared_ptr<Pulse> pulse_ = std::make_shared<Pulse>();
  std::shared_ptr<Dumper> dumper_;
  Sources sources_;
  Watchdog watchdog_{*runtime_, sources_};
  Progress progress_{*runtime_, sources_, watchdog_};
  std::unique_ptr<LoopThread> events_;
  std::unique_ptr<LoopThread> control_;
  std::optional<Backstop> backstop_;
  std::vector<std::shared_ptr<Job>> jobs_;
  std::shared_ptr<nccl::Device> device_;
  core::Fault refusal_;
};

}  // namespace tutti::loop
