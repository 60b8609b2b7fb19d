#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/group_state.hpp"
#include "nccl/communicator.hpp"
#include "nccl/driver/driver.hpp"
#include "nccl/graphs.hpp"
#include "nccl/launch_queue.hpp"
#include "nccl/stream_waits.hpp"
#include "nccl/wake_planner.hpp"
#include "os/blocking_pool.hpp"

namespace tutti::nccl {

class DeviceBackend;

/// What an engine's groups share on its GPU: the context, the launch queue and the events.
/// Needs the runtime's lock, except where it says otherwise.
class Device final : public core::Pollable, public std::enable_shared_from_this<Device> {
 public:
  enum class State : std::uint8_t { opening, open, closing, closed, orphaned };
  static constexpr std::size_t scratch_size = 4096;

  /// Lets go of the lock to make vendor calls. The device stays open meanwhile.
  class UnlockedCall {
   public:
    UnlockedCall(Device& device, core::Lock& lock)
        : caller_(device), unlocked_(lock), context_guard_(device.driver(), device.context_) {}

   private:
    struct Caller {
      explicit Caller(Device& device) : device(device) { ++device.callers_; }
      Caller(const Caller&) = delete;
      Caller& operator=(const Caller&) = delete;
      ~Caller() {  // NOLINT(bugprone-exception-escape): see core::Lock
        if (--device.callers_ == 0 && device.close_requested_) device.close_if_unused();
      }
      Device& device;
    };

    Caller caller_;
    core::Unlocked unlocked_;
    ContextGuard context_guard_;
  };

  Device(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<Driver> driver,
         std::shared_ptr<os::BlockingPool> blocking_pool);

  /// Starts to open the GPU that a JoinOptions::device names. If that fails, it ends up closed.
  void open(int wanted, int local_rank);
  /// Frees everything once the last group has left.
  void close();
  /// The engine is ending without a shutdown. Opens and launches nothing from now on.
  void orphan();
  /// Call after `orphan`, once the groups have closed. Their works are polled in the background.
  void forget_groups();

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool opening() const noexcept { return state_ == State::opening; }
  /// It is closed, and nothing is being freed in the background.
  [[nodiscard]] bool reclaimed() const noexcept {
    return state_ == State::closed && background_tasks_ == 0;
  }
  /// Why it could not be opened.
  [[nodiscard]] const core::MaybeError& fault() const noexcept { return fault_; }
  /// Whether an open device is the one that a JoinOptions::device names.
  [[nodiscard]] bool is(int wanted, int local_rank) const noexcept;

  void add(std::shared_ptr<core::GroupState> group);
  void remove(const core::GroupState& group);
  [[nodiscard]] const std::vector<std::shared_ptr<core::GroupState>>& groups() const noexcept {
    return groups_;
  }
  [[nodiscard]] LaunchQueue& queue() noexcept { return queue_; }
  [[nodiscard]] LiveGraphs& graphs() noexcept { return graphs_; }
  [[nodiscard]] StreamWaits& waits() noexcept { return waits_; }
  [[nodiscard]] WakePlanner& wake_planner() noexcept { return wake_planner_; }
  /// One group's kernel has been queued behind another's. Tells the job of each group.
  void note_chained_groups();
  [[nodiscard]] bool chains_groups() const noexcept { return chains_groups_; }
  /// A graph has taken temporary memory.
  void note_graph_memory() noexcept { has_graph_memory_ = true; }
  /// Says which live graph keeps a group that has ended from being freed, if any does.
  [[nodiscard]] std::string hold_of_graphs() const;

  core::Activity poll(core::Lock& lock) override;
  void prepare_to_sleep() override {}
  [[nodiscard]] core::TimePoint poll_by() const override { return wake_planner_.poll_by(); }
  /// Polls on the blocking pool, for when the loop is not running.
  void poll_without_loop();
  /// Whether at `time` the abort of any group was waiting for other ranks' leases to expire.
  [[nodiscard]] bool was_fenced_at(core::TimePoint time) const;
  /// The vendor call that a thread is in on behalf of a work, or nothing.
  [[nodiscard]] std::string call_in_progress() const;

  // These are constant once the device is open, so they need no lock.
  [[nodiscard]] core::Runtime& runtime() const noexcept { return *runtime_; }
  [[nodiscard]] Driver& driver() const noexcept { return *driver_; }
  [[nodiscard]] os::BlockingPool& blocking_pool() const noexcept { return *blocking_pool_; }
  [[nodiscard]] int ordinal() const noexcept { return ordinal_; }
  [[nodiscard]] std::byte* scratch() const noexcept { return scratch_; }
  [[nodiscard]] int compute_capability() const noexcept { return capability_; }
  /// Whether its groups launch on blocking communicators.
  [[nodiscard]] bool blocking() const noexcept { return blocking_; }
  [[nodiscard]] ContextGuard bind() const { return {*driver_, context_}; }
  /// Creates `event` if it is null. Needs a ContextGuard, and not the lock.
  Status provide(Event& event) { return event != nullptr ? Status{} : add_event(event); }
  /// These two need a ContextGuard, and not the lock.
  Status convert(const Conversion& conversion, StreamHandle stream);
  Status fold(const Fold& fold, StreamHandle stream);
  /// Runs `task` on the blocking pool, and a shutdown waits for it. Does nothing in a process that
  /// is exiting or has been forked. It takes no lock, so a destructor may call it with or without
  /// one.
  void in_background(const char* name, std::function<void()> task);

 private:
  core::MaybeError acquire(int wanted, int local_rank);
  Status add_event(Event& event);
  core::MaybeError start_threads();
  void release();
  void close_if_unused();
  void run_launch_thread();

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<os::BlockingPool> blocking_pool_;
  int count_ = 0;
  int ordinal_ = no_gpu;
  Context context_ = nullptr;
  std::byte* scratch_ = nullptr;
  Kernels kernels_ = nullptr;
  Status kernels_status_;
  int capability_ = 0;
  bool blocking_ = true;

  State state_ = State::opening;
  core::MaybeError fault_;
  bool close_requested_ = false;
  bool has_graph_memory_ = false;
  bool chains_groups_ = false;
  bool polling_without_loop_ = false;
  std::vector<std::shared_ptr<core::GroupState>> groups_;
  LaunchQueue queue_;
  LiveGraphs graphs_;
  StreamWaits waits_{*this};
  WakePlanner wake_planner_;
  int callers_ = 0;  ///< Threads in UnlockedCall.
  std::atomic<int> background_tasks_ = 0;

  std::mutex events_mutex_;
  std::vector<Event> events_;
};

}  // namespace tutti::nccl
