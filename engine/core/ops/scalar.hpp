#pragma once

#include <array>
#include <cstddef>

#include "tutti/data_type.hpp"

namespace tutti::core {

/// The bytes of one element of any DataType.
struct Scalar {
  alignas(double) std::array<std::byte, sizeof(double)> bytes{};
};

constexpr bool is_float(DataType type) noexcept { return type >= DataType::float16; }

/// Whether `value` is finite, and for an integer type also whole and in its range.
bool is_factor_of(DataType type, double value);
/// Converts `value` to `type`, with rounding. `is_factor_of(type, value)` must hold.
Scalar to_scalar(DataType type, double value);

}  // namespace tutti::core
