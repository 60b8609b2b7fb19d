#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/group_state.hpp"

namespace tutti::lifecycle {

/// What the ranks of a new group tell each other of the old one, in two collectives.
/// It does no I/O.
class RecoveryCounters {
 public:
  /// `old` is null for a replacement.
  explicit RecoveryCounters(const core::GroupState* old);

  /// The buffer for the first collective, an all-reduce with `max`.
  std::span<std::uint64_t> limits() noexcept { return limits_; }
  /// The buffers for the second, an in-place all-gather: the whole output, and this rank's block.
  std::pair<std::span<std::uint64_t>, std::span<std::uint64_t>> blocks(
      const core::GroupInfo& group);
  [[nodiscard]] Recovery result(const core::GroupInfo& group) const;

 private:
  /// The old group's size, a block's length, and the counts of completed host and device
  /// collectives. The counts are complemented, so that `max` finds their minimum.
  std::array<std::uint64_t, 4> limits_{};
  /// This rank's block: its old rank plus 1, or 0 for a replacement. Then, for each sender, its
  /// rank plus 1 and the counts of host and device messages delivered from it.
  std::vector<std::uint64_t> own_{0};
  std::vector<std::uint64_t> all_;
};

}  // namespace tutti::lifecycle
