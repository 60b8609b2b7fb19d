#pragma once

// Which ranks share memory, and how much. These do no I/O.

#include <cstddef>
#include <span>

#include "control/roster.hpp"

namespace tutti::control {

/// The bytes of one pair's link, both ways together.
inline constexpr std::size_t least_shared_bytes = std::size_t{64} << 10U;
inline constexpr std::size_t most_shared_bytes = std::size_t{2} << 20U;

/// Whether the two try shared memory before TCP.
bool may_share(const Card& a, const Card& b);

/// What a link should get where `ranks` share memory, in a container with `memory_limit`.
std::size_t shared_bytes(std::size_t ranks, std::size_t memory_limit);

/// Refuses a job in which a rank insists on shared memory and cannot have it with every other.
core::Fault check_transports(std::span<const Card> cards);

/// Whether more ranks than `cpus` run on those, which are the processors that `self` may use.
bool is_crowded(std::span<const Card> cards, const Card& self, std::span<const int> cpus);

}  // namespace tutti::control
