#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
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

struct Layout;
struct Options;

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
  int16,
  uint16,
  boolean,
  complex64,   ///< Two `float`s.
  complex128,  ///< Two `double`s.
  indexed_int32,
  indexed_int64,
  indexed_float32,
  indexed_float64,
  opaque,  ///< Any other trivially copyable type. Its buffer knows its size.
};

/// A value and where it came from, for `Op::min` and `Op::max`. The lowest index wins a tie. `T` is
/// `float`, `double`, or a signed integer of 32 or 64 bits.
template <class T>
struct Indexed {
  T value;
  std::int64_t index;

  bool operator==(const Indexed&) const = default;
};

/// Storage types that convert explicitly to and from `float`. Conversion to the 8-bit types
/// saturates, as it does in CUDA.
using Float16 = detail::SmallFloat<std::uint16_t, 10, detail::Overflow::to_infinity>;
using BFloat16 = detail::SmallFloat<std::uint16_t, 7, detail::Overflow::to_infinity>;
using Float8E4M3 = detail::SmallFloat<std::uint8_t, 3, detail::Overflow::saturate_no_infinity>;
using Float8E5M2 = detail::SmallFloat<std::uint8_t, 2, detail::Overflow::saturate>;

/// Returns the size of one element in bytes, or 0 if `type` is not a valid DataType. It is 1 for
/// `opaque`.
constexpr std::size_t size_of(DataType type) noexcept {
  switch (type) {
    case DataType::int8:
    case DataType::uint8:
    case DataType::float8_e4m3:
    case DataType::float8_e5m2:
    case DataType::boolean:
    case DataType::opaque: return 1;
    case DataType::int16:
    case DataType::uint16:
    case DataType::float16:
    case DataType::bfloat16: return 2;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32: return 4;
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64:
    case DataType::complex64: return 8;
    case DataType::complex128:
    case DataType::indexed_int32:
    case DataType::indexed_int64:
    case DataType::indexed_float32:
    case DataType::indexed_float64: return 16;
  }
  return 0;
}

namespace detail {

template <class T, class... Candidates>
inline constexpr bool is_one_of = (std::is_same_v<T, Candidates> || ...);

/// Matches `std::complex` and its CUDA counterparts without including their headers.
template <class T>
concept Complex = is_one_of<typename T::value_type, float, double> && requires(const T& number) {
  number.real();
  number.imag();
} && sizeof(T) == 2 * sizeof(typename T::value_type);

/// Whether its bytes mean the same in another process. Pointers and views do not.
template <class T>
concept Opaque =
    !is_one_of<T, Layout, Options> && std::is_object_v<T> && !std::is_volatile_v<T> &&
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<std::remove_all_extents_t<T>> &&
    !std::is_member_pointer_v<T> && !std::ranges::view<T> && !std::ranges::borrowed_range<T>;

/// Returns the DataType of `T`, or void if NCCL has no such type.
template <class T>
constexpr auto find_nccl_type() noexcept {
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

/// Returns the DataType of `T`, or void if a buffer cannot hold it.
template <class T>
constexpr auto find_data_type() noexcept {
  if constexpr (!std::is_void_v<decltype(find_nccl_type<T>())>) {
    return find_nccl_type<T>();
  } else if constexpr (is_one_of<T, short, unsigned short>) {
    return std::is_signed_v<T> ? DataType::int16 : DataType::uint16;
  } else if constexpr (is_one_of<T, bool>) {
    return DataType::boolean;
  } else if constexpr (is_one_of<T, Indexed<int>, Indexed<long>, Indexed<long long>>) {
    return sizeof(T::value) == 4 ? DataType::indexed_int32 : DataType::indexed_int64;
  } else if constexpr (is_one_of<T, Indexed<float>, Indexed<double>>) {
    return sizeof(T::value) == 4 ? DataType::indexed_float32 : DataType::indexed_float64;
  } else if constexpr (Complex<T>) {
    return sizeof(T) == 8 ? DataType::complex64 : DataType::complex128;
  } else if constexpr (Opaque<T>) {
    return DataType::opaque;
  }
}

}  // namespace detail

/// A type that buffers can hold: any trivially copyable type but a pointer or a view.
template <class T>
concept Element = !std::is_void_v<decltype(detail::find_data_type<std::remove_const_t<T>>())>;

template <Element T>
inline constexpr DataType data_type_of = detail::find_data_type<std::remove_const_t<T>>();

namespace detail {

/// The size of a type that is not a number, which is `std::byte` or an opaque one; otherwise 0.
template <Element T>
constexpr std::uint32_t raw_size_of() noexcept {
  if constexpr (data_type_of<T> == DataType::opaque || std::is_same_v<const T, const std::byte>) {
    return sizeof(T);
  } else {
    return 0;
  }
}

}  // namespace detail
}  // namespace tutti
