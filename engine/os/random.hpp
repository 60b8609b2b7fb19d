#pragma once

#include <cstdint>
#include <random>

namespace tutti::os {

/// From the system's entropy, and never 0.
inline std::uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

}  // namespace tutti::os
