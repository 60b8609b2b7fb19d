#pragma once

// Inputs and expected results, computed in `double` with no help from the library.

#include <array>
#include <cstddef>
#include <functional>
#include <string>

#include "support/memory.hpp"
#include "tutti/options.hpp"

namespace test {

using tutti::DataType;
using tutti::Op;

inline constexpr std::array all_types{
    DataType::int8,    DataType::uint8,    DataType::int32,       DataType::uint32,
    DataType::int64,   DataType::uint64,   DataType::float16,     DataType::float32,
    DataType::float64, DataType::bfloat16, DataType::float8_e4m3, DataType::float8_e5m2};
inline constexpr std::array all_ops{Op::sum, Op::prod, Op::min, Op::max, Op::avg};

using Values = std::function<double(std::size_t)>;

double decode(DataType type, const std::byte* element);
/// Each value must be exact in the type.
Bytes encode(DataType type, std::size_t count, const Values& values);

/// An input, such that on up to 5 ranks every partial result is exact in the type.
double operand(DataType type, Op op, int rank, std::size_t index);
double reduced(DataType type, Op op, int ranks, std::size_t index);

/// Describes the first wrong element; empty if there is none. An average of floats may be off by
/// `roundings` roundings.
std::string compare(DataType type, Op op, int roundings, const Bytes& got, std::size_t offset,
                    std::size_t count, const Values& expected);

}  // namespace test
