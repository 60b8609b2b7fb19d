#pragma once

#include <cstdint>
#include <string>

#include "core/util/error_info.hpp"
#include "core/work_state.hpp"

namespace tutti::core {

struct GroupInfo;

/// The arguments of a collective that must be the same on all ranks. It is sent as raw bytes.
struct Signature {
  static constexpr bool plain = true;

  // Bits of `flags`.
  static constexpr std::uint8_t registered = 3;  ///< As `Call::registered`.
  static constexpr std::uint8_t wide = 4;
  static constexpr std::uint8_t symmetric = 8;

  std::uint64_t number = 0;
  std::uint64_t count = 0;  ///< Elements in a block, or bytes if they are opaque.
  /// A call with no root has a hash here: of its counts, or else `Call::placement`.
  std::uint32_t root = 0;
  std::int32_t tag = 0;
  Kind kind{};
  DataType type{};
  Op op{};
  std::uint8_t flags = 0;
  std::uint16_t batched = 0;      ///< Set only by the SignatureChecker, as are two flags.
  std::uint16_t opaque_size = 0;  ///< From `Call::compared_size`.

  /// `count` in the caller's elements, unless those are too large for `opaque_size`.
  [[nodiscard]] std::uint64_t elements() const noexcept {
    return opaque_size == 0 || opaque_size == UINT16_MAX ? count : count / opaque_size;
  }
  bool operator==(const Signature&) const = default;
  /// "all_reduce #3 (1000 float32, sum)".
  [[nodiscard]] std::string to_string() const;
};

constexpr bool has_layout(Kind kind) noexcept {
  return traits(kind).in == Shape::layout || traits(kind).out == Shape::layout;
}

/// The elements in a block of the call; 0 for the `_v` forms, whose blocks differ.
constexpr std::size_t block_count(const Call& call) noexcept {
  const KindTraits& kind = traits(call.kind);
  if (has_layout(call.kind)) return 0;
  return kind.in == Shape::one || kind.out != Shape::one ? call.in.each : call.out.each;
}

/// Adds the total and the digest of the counts that all ranks must pass alike.
void add_layout(Signature& signature, const WorkState& work, const Call& call);

inline Signature signature_of(const WorkState& work, const Call& call) {
  Signature signature{.number = call.number,
                      .count = block_count(call),
                      .root = is_message(call.kind) ? 0 : static_cast<std::uint32_t>(call.peer),
                      .tag = call.tag,
                      .kind = call.kind,
                      .type = call.type,
                      .op = call.op,
                      .flags = call.wide ? Signature::wide : std::uint8_t{0},
                      .opaque_size = call.compared_size()};
  if (call.kind == Kind::all_gather_v || call.kind == Kind::reduce_scatter_v) [[unlikely]]
    add_layout(signature, work, call);
  return signature;
}

/// The text of a mismatch, from the names of two ranks and their calls.
std::string tell_mismatch(std::string_view one, std::string_view ones, std::string_view other,
                          std::string_view others);
/// `one` and `other` are ranks in the group.
ErrorInfo mismatch(const GroupInfo& group, int one, const Signature& ones, int other,
                   const Signature& others);

}  // namespace tutti::core
