#pragma once

// NCCL rounds a sum at each rank, lets an integer average wrap, and ignores a NaN in `min` and
// `max`. It also lacks some types and ops. So some reductions are given to it in another form.

#include <cstdint>

#include "core/ops/call.hpp"
#include "core/ops/scalar.hpp"

namespace tutti::nccl {

enum class Encoding : std::uint8_t {
  none,
  widened,   ///< A 16-bit float as a `float`.
  ordered,   ///< A float as an unsigned integer of the same order. A NaN becomes the one that wins.
  extended,  ///< An integer in a wider type, so that sums fit. A 64-bit one becomes two halves.
  gathered,  ///< As bytes that NCCL only moves. A kernel of tutti's then folds them.
};

constexpr Encoding encoding_of(DataType type, Op op, bool wide) noexcept {
  if (type == DataType::boolean) return op == Op::bit_xor ? Encoding::gathered : Encoding::none;
  if (op >= Op::bit_and || core::is_indexed(type) || (core::is_complex(type) && op == Op::prod))
    return Encoding::gathered;
  if (type == DataType::int16 || type == DataType::uint16) return Encoding::extended;
  if (core::is_float(type) && (op == Op::min || op == Op::max)) return Encoding::ordered;
  if (!core::is_float(type) && op == Op::avg) return Encoding::extended;
  return wide ? Encoding::widened : Encoding::none;
}

/// What NCCL gets for each element.
struct Encoded {
  DataType type{};
  std::size_t count = 1;

  [[nodiscard]] constexpr std::size_t bytes() const noexcept { return count * size_of(type); }
};

constexpr Encoded encoded(Encoding encoding, DataType type) noexcept {
  using enum DataType;
  const std::size_t width = size_of(type);
  switch (encoding) {
    case Encoding::widened: return {float32};
    case Encoding::ordered:
      if (width == 1) return {uint8};
      return {width == 8 ? uint64 : uint32};  // NCCL has no 16-bit integers.
    case Encoding::extended: return {width == 1 ? int32 : int64, width == 8 ? 2U : 1U};
    default: return {type};
  }
}

}  // namespace tutti::nccl
