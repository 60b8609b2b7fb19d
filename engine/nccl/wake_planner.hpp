#pragma once

#include <array>
#include <cstdint>

#include "core/backend.hpp"
#include "nccl/device_work.hpp"

namespace tutti::nccl {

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

/// Times the polls for a work that usually takes long, and about as long each time: they are rare
/// at first, and frequent around the time when it is due.
///
/// CUDA could wake the loop, through a blocking event or a host function. But either holds up the
/// program's streams that share a hardware queue with it, until the work ends. That stops overlap,
/// and hangs a program whose peer waits for what those streams compute.
///
/// Needs the runtime's lock.
class WakePlanner {
 public:
  /// Call at the launch. `position` counts the works ahead of this one.
  static void identify(core::WorkState& work, std::size_t position) noexcept;
  /// A poll has found the work's event pending. Returns how the loop is to go on.
  core::Activity keep_waiting(const core::WorkState& work) noexcept;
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

  std::array<WaitHistory, 256> histories_{};
  core::TimePoint poll_by_ = core::never;
};

}  // namespace tutti::nccl
