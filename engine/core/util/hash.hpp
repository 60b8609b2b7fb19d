#pragma once

#include <cstdint>
#include <string_view>

namespace tutti::core {

/// Folds integers and enumerators into a hash. Group ids come from it, so it must not change.
template <class... Values>
constexpr std::uint64_t mix(std::uint64_t hash, Values... values) noexcept {
  const auto fold = [&](std::uint64_t value) {
    hash = ((hash ^ value) + 1) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32U;
  };
  (fold(static_cast<std::uint64_t>(values)), ...);
  return hash;
}

constexpr std::uint64_t hash_of(std::string_view value) noexcept {
  std::uint64_t hash = 0;
  for (const char letter : value) hash = mix(hash, letter);
  return hash;
}

}  // namespace tutti::core
