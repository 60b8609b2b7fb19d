#pragma once

#include <array>
#include <cstddef>

#include "tutti/data_type.hpp"

namespace tutti::core {

/// One element of any type, as it lies in memory.
struct Scalar {
  alignas(double) std::array<std::byte, sizeof(double)> bytes{};
};

constexpr bool is_float(DataType type) noexcept { return type >= DataType::float16; }

/// Whether `value` is finite, and for an integer type also whole and in its range.
bool is_factor_of(DataType type, double value);
/// Rounds a value that `is_factor_of` the type.
Scalar to_scalar(DataType type, double value);

}  // namespace tutti::core
