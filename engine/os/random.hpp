#pragma once

#include <sys/random.h>

#include <cstdint>
#include <random>

namespace tutti::os {

/// From the system's entropy, and never 0.
inline std::uint64_t random_id() {
  if (std::uint64_t id = 0; ::getrandom(&id, sizeof id, 0) > 0 && id != 0) return id;
  std::random_device source;  // For a sandbox that forbids the call. It is slow to make.
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

}  // namespace tutti::os
