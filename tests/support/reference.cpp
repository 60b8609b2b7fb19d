#include "support/reference.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <unordered_map>

namespace test {
namespace {

constexpr std::size_t largest_operand = 999;

/// The bits of the mantissa; 0 for an integer.
int precision(DataType type) {
  switch (type) {
    case DataType::float8_e5m2: return 2;
    case DataType::float8_e4m3: return 3;
    case DataType::bfloat16: return 7;
    case DataType::float16: return 10;
    case DataType::float32: return 23;
    case DataType::float64: return 52;
    default: return 0;
  }
}

bool is_unsigned(DataType type) {
  return type == DataType::uint8 || type == DataType::uint32 || type == DataType::uint64;
}

bool is_small_float(DataType type) { return precision(type) != 0 && size_of(type) < 4; }

/// The small floats are from the definition of their formats, with infinities and NaNs as large
/// numbers.
double from_bits(DataType type, std::uint64_t bits) {
  if (type == DataType::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type == DataType::float64) return std::bit_cast<double>(bits);
  const auto width = static_cast<unsigned>(8 * size_of(type));
  const auto mantissa = static_cast<unsigned>(precision(type));
  const std::uint64_t sign = std::uint64_t{1} << (width - 1);
  if (is_unsigned(type)) return static_cast<double>(bits);
  if (mantissa == 0) return static_cast<double>(static_cast<std::int64_t>((bits ^ sign) - sign));
  const int bias = static_cast<int>((1U << (width - mantissa - 2)) - 1);
  const auto exponent = static_cast<int>((bits & (sign - 1)) >> mantissa);
  const double fraction = std::ldexp(
      static_cast<double>(bits & ((std::uint64_t{1} << mantissa) - 1)), -precision(type));
  const double size =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return (bits & sign) != 0 ? -size : size;
}

std::uint64_t to_bits(DataType type, double value) {
  if (precision(type) == 0) return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
  if (type == DataType::float64) return std::bit_cast<std::uint64_t>(value);
  if (type == DataType::float32 && static_cast<float>(value) == value)
    return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  // Larger bits mean a larger size, so a bisection finds them.
  const std::uint64_t sign = std::uint64_t{1} << ((8 * size_of(type)) - 1);
  std::uint64_t bits = 0;
  for (std::uint64_t bit = sign >> 1U; bit != 0; bit >>= 1U) {
    if (from_bits(type, bits | bit) <= std::abs(value)) bits |= bit;
  }
  if (from_bits(type, bits) != std::abs(value))
    throw std::logic_error("an input is not exact in its type");
  return value < 0 ? bits | sign : bits;
}

}  // namespace

double decode(DataType type, const std::byte* element) {
  std::uint64_t bits = 0;
  for (std::size_t i = size_of(type); i-- != 0;)
    bits = (bits << 8U) | std::to_integer<std::uint64_t>(element[i]);
  return from_bits(type, bits);
}

Bytes encode(DataType type, std::size_t count, const Values& values) {
  Bytes bytes(count * size_of(type));
  // Only the small floats are slow to find.
  std::unordered_map<std::uint64_t, std::uint64_t> known;
  const auto recall = [&](double value) {
    const auto [entry, is_new] = known.try_emplace(std::bit_cast<std::uint64_t>(value));
    if (is_new) entry->second = to_bits(type, value);
    return entry->second;
  };
  for (std::size_t i = 0; i < count; ++i) {
    const double value = values(i);
    const std::uint64_t bits = is_small_float(type) ? recall(value) : to_bits(type, value);
    std::memcpy(&bytes[i * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

double operand(DataType type, Op op, int rank, std::size_t index) {
  std::uint64_t noise =
      (index + 1) * 0x9e3779b97f4a7c15U * static_cast<std::uint64_t>((2 * rank) + 1);
  noise = ((noise ^ (noise >> 31U)) * 0xbf58476d1ce4e5b9U) >> 40U;
  // Without a branch on the noise, and with constant divisors, since this is the tests' inner loop.
  const double sign = is_unsigned(type) ? 1 : 1 - (2 * static_cast<int>(noise & 1U));
  noise >>= 1U;
  if (op == Op::prod) return sign * static_cast<double>(1 + (noise % 2));
  const bool sums = op == Op::sum || op == Op::avg;
  const bool narrow = precision(type) != 0 && size_of(type) == 1;
  if (narrow) return sign * static_cast<double>(sums ? noise % 2 : noise % 8);
  return sign * static_cast<double>(size_of(type) < 4 ? noise % 25 : noise % (largest_operand + 1));
}

double reduced(DataType type, Op op, int ranks, std::size_t index) {
  double total = operand(type, op, 0, index);
  for (int rank = 1; rank < ranks; ++rank) {
    const double value = operand(type, op, rank, index);
    if (op == Op::min || op == Op::max) {
      total = op == Op::min ? std::min(total, value) : std::max(total, value);
    } else {
      total = op == Op::prod ? total * value : total + value;
    }
  }
  if (op != Op::avg) return total;
  return precision(type) == 0 ? std::trunc(total / ranks) : total / ranks;
}

std::string compare(DataType type, Op op, int roundings, const Bytes& got, std::size_t offset,
                    std::size_t count, const Values& expected) {
  const bool rounds = op == Op::avg && precision(type) != 0;
  const std::size_t largest = size_of(type) < 4 ? 24 : largest_operand;
  const double largest_term = size_of(type) == 1 ? 1 : static_cast<double>(largest);
  for (std::size_t i = 0; i < count; ++i) {
    const double value = decode(type, &got.at((offset + i) * size_of(type)));
    const double wanted = expected(i);
    if (value == wanted) continue;
    // One rounding is relative to the result; more are relative to the partial sums.
    const double scale = roundings == 1 ? std::abs(wanted) : largest_term;
    if (rounds && std::abs(value - wanted) <= std::ldexp(scale * roundings, -precision(type) - 1))
      continue;
    return "element " + std::to_string(i) + " is " + std::to_string(value) + ", not " +
           std::to_string(wanted);
  }
  return "";
}

}  // namespace test
