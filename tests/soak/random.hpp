#pragma once

#include <cstdint>
#include <random>

namespace soak {

using Random = std::mt19937_64;

inline int below(Random& random, int limit) {
  return static_cast<int>(random() % static_cast<std::uint64_t>(limit));
}

}  // namespace soak
