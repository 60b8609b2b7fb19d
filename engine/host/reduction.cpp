#include "host/reduction.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tutti::host {
namespace {

using Sources = std::span<const std::byte* const>;

template <class T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <Op Operation, class T>
T combine(T a, T b) {
  if constexpr (Operation == Op::min || Operation == Op::max) {
    const bool better = Operation == Op::min ? b < a : a < b;
    return better || a != a ? b : a;  // NOLINT(misc-redundant-expression): true of a NaN
  } else if constexpr (std::is_integral_v<T>) {
    using Bits = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const auto x = static_cast<Bits>(static_cast<std::make_unsigned_t<T>>(a));
    const auto y = static_cast<Bits>(static_cast<std::make_unsigned_t<T>>(b));
    return static_cast<T>(Operation == Op::prod ? x * y : x + y);
  } else {
    return Operation == Op::prod ? a * b : a + b;
  }
}

template <Op Operation, class T>
T conclude(Wide<T> total, std::size_t ranks) {
  if constexpr (Operation != Op::avg) {
    return static_cast<T>(total);
  } else {
    using Divisor = std::common_type_t<Wide<T>, int>;
    return static_cast<T>(total / static_cast<Divisor>(ranks));
  }
}

template <Op Operation, class T>
void reduce_as(Sources sources, std::byte* out, std::size_t count) {
  constexpr std::size_t block = 512;
  std::array<Wide<T>, block> totals;
  for (std::size_t start = 0; start < count; start += block) {
    const std::size_t length = std::min(block, count - start);
    const T* first = reinterpret_cast<const T*>(sources.front()) + start;
    for (std::size_t i = 0; i < length; ++i) totals[i] = static_cast<Wide<T>>(first[i]);
    for (const std::byte* source : sources.subspan(1)) {
      const T* next = reinterpret_cast<const T*>(source) + start;
      for (std::size_t i = 0; i < length; ++i) {
        totals[i] = combine<Operation>(totals[i], static_cast<Wide<T>>(next[i]));
      }
    }
    T* result = reinterpret_cast<T*>(out) + start;
    for (std::size_t i = 0; i < length; ++i) {
      result[i] = conclude<Operation, T>(totals[i], sources.size());
    }
  }
}

template <class T>
void reduce_type(Op op, Sources sources, std::byte* out, std::size_t count) {
  switch (op) {
    case Op::sum: return reduce_as<Op::sum, T>(sources, out, count);
    case Op::prod: return reduce_as<Op::prod, T>(sources, out, count);
    case Op::min: return reduce_as<Op::min, T>(sources, out, count);
    case Op::max: return reduce_as<Op::max, T>(sources, out, count);
    case Op::avg: return reduce_as<Op::avg, T>(sources, out, count);
  }
}

}  // namespace

void reduce(DataType type, Op op, Sources sources, std::byte* out, std::size_t count) {
  if (sources.size() == 1) {
    if (sources.front() != out) std::copy_n(sources.front(), count * size_of(type), out);
    return;
  }
  switch (type) {
    case DataType::int8: return reduce_type<std::int8_t>(op, sources, out, count);
    case DataType::uint8: return reduce_type<std::uint8_t>(op, sources, out, count);
    case DataType::int32: return reduce_type<std::int32_t>(op, sources, out, count);
    case DataType::uint32: return reduce_type<std::uint32_t>(op, sources, out, count);
    case DataType::int64: return reduce_type<std::int64_t>(op, sources, out, count);
    case DataType::uint64: return reduce_type<std::uint64_t>(op, sources, out, count);
    case DataType::float16: return reduce_type<Float16>(op, sources, out, count);
    case DataType::float32: return reduce_type<float>(op, sources, out, count);
    case DataType::float64: return reduce_type<double>(op, sources, out, count);
    case DataType::bfloat16: return reduce_type<BFloat16>(op, sources, out, count);
    case DataType::float8_e4m3: return reduce_type<Float8E4M3>(op, sources, out, count);
    case DataType::float8_e5m2: return reduce_type<Float8E5M2>(op, sources, out, count);
  }
}

}  // namespace tutti::host
