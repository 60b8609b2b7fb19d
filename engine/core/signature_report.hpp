#pragma once

#include <cstdint>

#include "core/signature.hpp"

namespace tutti::core {

/// A message from one rank's SignatureChecker to another's. It is sent as raw bytes.
struct SignatureReport {
  static constexpr bool plain = true;

  enum class Type : std::uint32_t {  // NOLINT(performance-enum-size): it leaves no padding
    collective,  ///< The sender's call. In a tree, all ranks below it made the same one.
    send,
    recv,
    agreed,  ///< From the parent in a tree: all ranks agree on the collectives before `index`.
  };

  std::uint64_t group = 0;
  Type type{};
  std::uint32_t index = 0;  ///< Counts the sender's reports of this type to this rank. It wraps.
  Signature signature{};
  /// For an exchange: the hashes of the counts that the rank sends, minus those of the counts that
  /// it receives. If each pair of ranks agrees, the balances of all ranks add up to 0.
  std::uint64_t balance = 0;
};

}  // namespace tutti::core
