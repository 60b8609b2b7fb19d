#pragma once

#include <array>
#include <cstddef>

#include "tutti/data_type.hpp"
#include "tutti/options.hpp"

namespace tutti::core {

/// The bytes of one element of any DataType.
struct Scalar {
  alignas(double) std::array<std::byte, 2 * sizeof(double)> bytes{};
};

constexpr bool is_nccl_type(DataType type) noexcept { return type <= DataType::float8_e5m2; }
constexpr bool is_complex(DataType type) noexcept {
  return type == DataType::complex64 || type == DataType::complex128;
}
constexpr bool is_indexed(DataType type) noexcept {
  return type >= DataType::indexed_int32 && type <= DataType::indexed_float64;
}
/// True for complex numbers too.
constexpr bool is_float(DataType type) noexcept {
  return (type >= DataType::float16 && type <= DataType::float8_e5m2) || is_complex(type);
}
constexpr std::size_t alignment_of(DataType type) noexcept {
  return is_complex(type) || is_indexed(type) ? size_of(type) / 2 : size_of(type);
}

/// The type of a complex number's parts, or of an indexed value. Any other type is its own.
constexpr DataType value_type(DataType type) noexcept {
  using enum DataType;
  switch (type) {
    case indexed_int32: return int32;
    case indexed_int64: return int64;
    case complex64:
    case indexed_float32: return float32;
    case complex128:
    case indexed_float64: return float64;
    default: return type;
  }
}

/// Whether `op` has a meaning for `type`.
constexpr bool is_defined(DataType type, Op op) noexcept {
  if (op > Op::bit_xor || size_of(type) == 0 || type == DataType::opaque) return false;
  if (type == DataType::boolean) return op != Op::avg && op != Op::premul_sum;
  if (is_indexed(type)) return op == Op::min || op == Op::max;
  if (is_complex(type)) return op == Op::sum || op == Op::prod || op == Op::avg;
  return op < Op::bit_and || !is_float(type);
}

/// Whether `value` is finite, and for an integer type also whole and in its range.
bool is_factor_of(DataType type, double value);
/// Converts `value` to `type`, with rounding. `is_factor_of(type, value)` must hold.
Scalar to_scalar(DataType type, double value);
/// The value that `op` combines with any other to give that other. `op` must be defined for `type`.
Scalar identity_of(DataType type, Op op);

}  // namespace tutti::core
