#pragma once

#include <cstdint>

#include "core/signature.hpp"

namespace tutti::core {

/// What one rank's SignatureChecker tells another's. It crosses the wire as it lies.
struct SignatureReport {
  static constexpr bool plain = true;

  enum class Type : std::uint32_t {  // NOLINT(performance-enum-size): it leaves no padding
    collective,                      ///< Of the sender, and in a tree of all ranks below it.
    send,
    recv,
    agreed,  ///< From the parent in a tree: all ranks agree on the collectives before `index`.
  };

  std::uint64_t group = 0;
  Type type{};
  std::uint32_t index = 0;  ///< Among the sender's notes of this type to this rank. It wraps.
  Signature signature{};
  /// A digest of the counts that the sender gives in an exchange, less that of those it takes. If
  /// each pair of ranks agrees, these add up to 0.
  std::uint64_t balance = 0;
};

}  // namespace tutti::core
