#pragma once

// Inputs that depend on the rank, the place and a seed, and the check of the results. Each rank
// works out for itself what it should get. The inputs keep every partial result exact in its type,
// on any number of ranks, so only an average of floats is given any leeway.

#include <cstddef>
#include <cstdint>
#include <span>

#include "operation.hpp"

namespace bench {

/// A byte that no result is made of.
inline constexpr std::byte poison{0xee};

void fill_input(const Operation& operation, unsigned seed, std::span<std::byte> input);
/// In elements.
std::uint64_t count_wrong(const Operation& operation, unsigned seed,
                          std::span<const std::byte> output);

}  // namespace bench
