#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>

#include "core/lock.hpp"

namespace tutti::nccl {

/// Makes the works of all groups on one GPU launch in call order, one at a time. It only grants
/// turns; whoever has the turn launches. Needs the runtime's lock.
class LaunchQueue {
 public:
  /// NCCL's own queue blocks at about 1,000, and each kernel in it adds milliseconds to an abort.
  static constexpr std::size_t max_ahead = 32;

  /// Queues the work, or gives it the turn and returns true if its caller may launch it at once.
  /// `connected` says that the launch is sure not to block.
  bool enter(core::WorkState& work, bool connected);
  /// Blocks until an `on` work has the turn. False if the work ended first.
  bool await_turn(core::Lock& lock, core::WorkState& work);
  /// For the launch thread: blocks until an `after` work has the turn. Null after `stop`.
  core::WorkState* next(core::Lock& lock);

  void end_turn();
  /// Blocks until no launch is running, and allows none until `end_pause`. With `quiet`, it also
  /// waits until no work is on the GPU. Returns false if it is stopped first, or if `gives_up`,
  /// which is called at each change, returns true.
  bool await_pause(core::Lock& lock, bool quiet, const std::function<bool()>& gives_up);
  void end_pause();
  /// A work has become ready to launch, or has left the queue.
  void note_change();
  void note_launched() noexcept { ++launched_; }
  void note_retired();
  void stop();

  /// How many works are on the GPU.
  [[nodiscard]] std::size_t launched() const noexcept { return launched_; }
  /// Whether the next `after` work would be the first to wait because of `max_ahead`.
  [[nodiscard]] bool has_just_filled() const noexcept {
    return launched_ >= max_ahead && queue_.empty();
  }
  /// The work that has the turn, or null.
  [[nodiscard]] const core::WorkState* launching() const noexcept { return launching_; }

 private:
  void grant(core::WorkState& work);
  [[nodiscard]] core::WorkState* ready_front() const;
  /// A pause has priority over the works, or a steady flow of them would starve it.
  [[nodiscard]] bool taken() const noexcept {
    return launching_ != nullptr || paused_ || pauses_wanted_ != 0 ||
           (quiet_pauses_wanted_ != 0 && launched_ == 0);
  }

  core::List<core::WorkState, core::InBackend> queue_;
  core::WorkState* launching_ = nullptr;
  std::size_t launched_ = 0;
  int blocked_callers_ = 0;
  int pauses_wanted_ = 0;
  int quiet_pauses_wanted_ = 0;
  bool paused_ = false;
  bool stopped_ = false;
  std::condition_variable_any changed_;
};

}  // namespace tutti::nccl
