#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/group_state.hpp"
#include "nccl/driver.hpp"
#include "nccl/launch_queue.hpp"
#include "os/helpers.hpp"

namespace tutti::nccl {

class DeviceBackend;

/// What an engine's groups share on its GPU: the context, the launch queue and the events.
/// Needs the runtime's lock, except where it says otherwise.
class Device final : public core::Source, public std::enable_shared_from_this<Device> {
 public:
  enum class State : std::uint8_t { opening, open, closing, closed, orphaned };
  static constexpr std::size_t scratch_size = 4096;

  Device(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<Driver> driver,
         std::shared_ptr<os::Helpers> helpers);

  /// Starts to open the GPU that a JoinOptions::device names. If that fails, it ends up closed.
  void open(int wanted, int local_rank);
  /// Frees everything once the last group has left.
  void close();
  /// The engine is going without a shutdown: start nothing from now on.
  void orphan();
  /// After `orphan`, once the groups have closed.
  void forget_groups();

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool opening() const noexcept { return state_ == State::opening; }
  /// Why it could not be opened.
  [[nodiscard]] const core::Fault& fault() const noexcept { return fault_; }
  /// Whether an open device is the one that a JoinOptions::device names.
  [[nodiscard]] bool is(int wanted, int local_rank) const noexcept;

  void add(std::shared_ptr<core::GroupState> group) { groups_.push_back(std::move(group)); }
  void remove(const core::GroupState& group);
  [[nodiscard]] const std::vector<std::shared_ptr<core::GroupState>>& groups() const noexcept {
    return groups_;
  }
  [[nodiscard]] LaunchQueue& queue() noexcept { return queue_; }

  core::Activity poll(core::Lock& lock) override;
  void rest() override {}
  /// Polls from a helper thread, for when the loop does not.
  void poll_without_loop();
  /// Whether a fired event can be believed, because no failure notice is waiting to be read.
  bool events_are_trustworthy();
  /// The vendor call that a thread is in on behalf of a work, or nothing.
  [[nodiscard]] std::string call_in_progress() const;

  // Constant once it is open, and so free of the lock.
  [[nodiscard]] Driver& driver() const noexcept { return *driver_; }
  [[nodiscard]] os::Helpers& helpers() const noexcept { return *helpers_; }
  [[nodiscard]] int ordinal() const noexcept { return ordinal_; }
  [[nodiscard]] std::byte* scratch() const noexcept { return scratch_; }
  [[nodiscard]] bool uses_blocking_communicators() const noexcept { return blocking_; }
  [[nodiscard]] Context context() const noexcept { return context_; }
  [[nodiscard]] Scope bind() const { return {*driver_, context_}; }
  /// Creates `event` if it is null. Needs a Scope, and not the lock.
  Status provide(Event& event);

 private:
  core::Fault acquire(int wanted, int local_rank);
  void release();
  void close_if_unused();
  void run_launch_thread();

  std::shared_ptr<core::Runtime> runtime_;
  std::shared_ptr<Driver> driver_;
  std::shared_ptr<os::Helpers> helpers_;
  int count_ = 0;
  int ordinal_ = no_gpu;
  Context context_ = nullptr;
  std::byte* scratch_ = nullptr;
  bool blocking_ = true;

  State state_ = State::opening;
  core::Fault fault_;
  bool close_requested_ = false;
  bool polling_without_loop_ = false;
  core::TimePoint trustworthy_until_;
  std::vector<std::shared_ptr<core::GroupState>> groups_;
  LaunchQueue queue_;

  std::mutex events_mutex_;
  std::vector<Event> events_;
};

}  // namespace tutti::nccl
