#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tutti/detail/small_float.hpp"

// Declared here so that CUDA's narrow float types can be buffer elements without a CUDA header.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tutti {

enum class DataType : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

/// Storage types that convert explicitly to and from `float`. Conversion to the 8-bit types
/// saturates, as it does in CUDA.
using Float16 = detail::SmallFloat<std::uint16_t, 10, detail::Overflow::to_infinity>;
using BFloat16 = detail::SmallFloat<std::uint16_t, 7, detail::Overflow::to_infinity>;
using Float8E4M3 = detail::SmallFloat<std::uint8_t, 3, detail::Overflow::saturate_no_infinity>;
using Float8E5M2 = detail::SmallFloat<std::uint8_t, 2, detail::Overflow::saturate>;

/// Returns the size of one element in bytes, or 0 if `type` is not a valid DataType.
constexpr std::size_t size_of(DataType type) noexcept {
  switch (type) {
    case DataType::int8:
    case DataType::uint8:
    case DataType::float8_e4m3:
    case DataType::float8_e5m2: return 1;
    case DataType::float16:
    case DataType::bfloat16: return 2;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32: return 4;
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64: return 8;
  }
  return 0;
}

namespace detail {

template <class T, class... Candidates>
inline constexpr bool is_one_of = (std::is_same_v<T, Candidates> || ...);

/// Returns the DataType of `T`, or void if NCCL has no such type.
template <class T>
constexpr auto find_data_type() noexcept {
  if constexpr (is_one_of<T, signed char>) {
    return DataType::int8;
  } else if constexpr (is_one_of<T, char>) {
    return std::is_signed_v<char> ? DataType::int8 : DataType::uint8;
  } else if constexpr (is_one_of<T, unsigned char, std::byte>) {
    return DataType::uint8;
  } else if constexpr (is_one_of<T, int, long, long long>) {
    return sizeof(T) == 4 ? DataType::int32 : DataType::int64;
  } else if constexpr (is_one_of<T, unsigned, unsigned long, unsigned long long>) {
    return sizeof(T) == 4 ? DataType::uint32 : DataType::uint64;
  } else if constexpr (is_one_of<T, float, double>) {
    return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  } else if constexpr (is_one_of<T, Float16, __half>) {
    return DataType::float16;
  } else if constexpr (is_one_of<T, BFloat16, __nv_bfloat16>) {
    return DataType::bfloat16;
  } else if constexpr (is_one_of<T, Float8E4M3, __nv_fp8_e4m3>) {
    return DataType::float8_e4m3;
  } else if constexpr (is_one_of<T, Float8E5M2, __nv_fp8_e5m2>) {
    return DataType::float8_e5m2;
  }
}

}  // namespace detail

/// A type that buffers can hold.
template <class T>
concept Element = !std::is_void_v<decltype(detail::find_data_type<std::remove_const_t<T>>())>;

template <Element T>
inline constexpr DataType data_type_of = detail::find_data_type<std::remove_const_t<T>>();

}  // namespace tutti
