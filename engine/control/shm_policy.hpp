#pragma once

// Which ranks share memory, and how much. These do no I/O.

#include <cstddef>
#include <span>

#include "control/protocol/peer_table.hpp"

namespace tutti::control {

/// The bytes of one pair's link, both ways together.
inline constexpr std::size_t min_shared_bytes = std::size_t{64} << 10U;
inline constexpr std::size_t max_shared_bytes = std::size_t{2} << 20U;

/// Whether the two ranks try shared memory before TCP.
bool may_share(const PeerInfo& a, const PeerInfo& b);

/// The size of one link if `ranks` ranks share memory in a container with `memory_limit`.
std::size_t shared_bytes(std::size_t ranks, std::size_t memory_limit);

/// Refuses a job in which a rank insists on shared memory and cannot have it with every other.
core::MaybeError check_transports(std::span<const PeerInfo> peers);

/// Whether `cpus`, the processors that `self` may use, have more ranks than processors.
bool is_oversubscribed(std::span<const PeerInfo> peers, const PeerInfo& self,
                       std::span<const int> cpus);
/// Whether the ranks on the machine of `self` could spin through more than `quota` processors'
/// time.
bool is_over_quota(std::span<const PeerInfo> peers, const PeerInfo& self, double quota);

}  // namespace tutti::control
