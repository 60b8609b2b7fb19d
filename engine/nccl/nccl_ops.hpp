#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/work_state.hpp"
#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// Whether NCCL gets it as collectives, and not as messages.
constexpr bool is_native_collective(core::Kind kind) noexcept {
  return core::is_collective(kind) && !core::is_exchange(kind);
}

/// Appends the NCCL operations that carry out a work's calls, as one launch.
void lower(const core::WorkState& work, std::vector<NcclOp>& ops);

/// Gives NCCL a type that it lacks as bytes, or a complex number as its parts.
void use_nccl_type(NcclOp& nccl_op);

/// Notes in each collective how many others are in its batch, since NCCL sorts the collectives of a
/// batch and divides its channels among them.
void mark_batch(std::span<core::Call> calls);

/// Remembers which launches a communicator has made, since only those are sure not to block: NCCL
/// connects on first use, for each peer and each algorithm, and the size picks the algorithm.
/// It may forget, which only sends a launch through the queue once more.
class ConnectedPathCache {
 public:
  explicit ConnectedPathCache(int size) : peers_(2 * static_cast<std::size_t>(size)) {}

  [[nodiscard]] bool contains(std::span<const NcclOp> ops) const;
  void insert(std::span<const NcclOp> ops);

 private:
  std::vector<bool> peers_;  ///< A send and a receive flag for each peer.
  std::array<std::uint64_t, 1024> collectives_{};
};

}  // namespace tutti::nccl
