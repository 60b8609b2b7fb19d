#pragma once

#include <array>
#include <cstdint>

#include "core/backend.hpp"
#include "nccl/device_work.hpp"

namespace tutti::nccl {

class Device;

/// How long the last few works of one call have taken.
class WaitHistory {
 public:
  struct Range {
    core::Duration shortest{};
    core::Duration longest{};
  };

  void add(std::uint64_t key, core::Duration length) noexcept;
  /// Leaves out the two extremes. Zero if the history is another call's.
  [[nodiscard]] Range usual(std::uint64_t key) const noexcept;
  [[nodiscard]] core::Duration last(std::uint64_t key) const noexcept {
    return key == key_ ? lengths_[newest_] : core::Duration{};
  }

 private:
  std::uint64_t key_ = 0;
  std::array<core::Duration, 5> lengths_{};
  std::size_t newest_ = 0;
};

/// Decides how the loop waits for an event: it polls for a short work, has the driver wake it for a
/// long one, and spins around the time when a work with a steady duration is due.
///
/// The driver wakes a helper thread through a second, blocking event, the work's *alarm*. A host
/// function would need no thread, but it needs a stream of its own, whose wait can hold up the
/// program's streams that share its hardware queue.
///
/// Needs the runtime's lock, except for `record_alarm`.
class WakePlanner {
 public:
  explicit WakePlanner(Device& device) : device_(device) {}

  /// Call before the work's event is recorded. `position` counts the works ahead of it.
  void plan(core::WorkState& work, std::size_t position) noexcept;
  /// Call right after that. Needs a ContextGuard.
  void record_alarm(DeviceWork& own, StreamHandle stream) {
    if (own.alarm_state == DeviceWork::Alarm::wanted) [[unlikely]]
      record_wanted_alarm(own, stream);
  }
  /// A poll has found the work's event pending. Returns how the loop is to go on.
  core::Activity keep_waiting(core::WorkState& work);
  void note_success(const core::WorkState& work, core::TimePoint now) noexcept {
    history_of(work).add(device_work(work).history_key, now - work.started);
  }

  /// Call before each round of polls.
  void begin_round() noexcept { poll_by_ = core::never; }
  [[nodiscard]] core::TimePoint poll_by() const noexcept { return poll_by_; }

 private:
  WaitHistory& history_of(const core::WorkState& work) noexcept {
    return histories_[device_work(work).history_key % histories_.size()];
  }
  void record_wanted_alarm(DeviceWork& own, StreamHandle stream);
  void watch(core::WorkState& work);

  Device& device_;
  std::array<WaitHistory, 256> histories_{};
  core::TimePoint last_start_;
  core::TimePoint poll_by_ = core::never;
  int watchers_ = 0;  ///< Threads that wait for alarms.
};

}  // namespace tutti::nccl
