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

  /// For an all-reduce that takes the maximum.
  std::span<std::uint64_t> limits() noexcept { return limits_; }
  /// After that, for an all-gather in place: all of it, and this rank's block.
  std::pair<std::span<std::uint64_t>, std::span<std::uint64_t>> blocks(
      const core::GroupInfo& group);
  [[nodiscard]] Recovery result(const core::GroupInfo& group) const;

 private:
  /// The old size, a block's length, and the complements of the completed collectives.
  std::array<std::uint64_t, 4> limits_{};
  /// The old rank plus 1, and then for each sender that plus 1 and the two counts.
  std::vector<std::uint64_t> own_{0};
  std::vector<std::uint64_t> all_;
};

}  // namespace tutti::lifecycle
