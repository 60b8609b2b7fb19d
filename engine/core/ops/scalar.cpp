#include "core/ops/scalar.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace tutti::core {
namespace {

/// Calls `function` with a value of the type.
template <class Function>
auto with_type(DataType type, const Function& function) {
  switch (type) {
    case DataType::int8: return function(std::int8_t{});
    case DataType::uint8: return function(std::uint8_t{});
    case DataType::int16: return function(std::int16_t{});
    case DataType::uint16: return function(std::uint16_t{});
    case DataType::boolean: return function(bool{});
    case DataType::int32: return function(std::int32_t{});
    case DataType::uint32: return function(std::uint32_t{});
    case DataType::int64: return function(std::int64_t{});
    case DataType::uint64: return function(std::uint64_t{});
    case DataType::float16: return function(Float16{});
    case DataType::float32: return function(float{});
    case DataType::bfloat16: return function(BFloat16{});
    case DataType::float8_e4m3: return function(Float8E4M3{});
    case DataType::float8_e5m2: return function(Float8E5M2{});
    default: return function(double{});
  }
}

template <class T>
Scalar scalar_of(const T& element) {
  Scalar scalar;
  std::memcpy(scalar.bytes.data(), &element, sizeof(element));
  return scalar;
}

template <class T>
T identity(Op op) {
  using Via = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  using Limits = std::numeric_limits<Via>;
  if constexpr (std::is_integral_v<T>) {
    if (op == Op::bit_and) return static_cast<T>(-1);
    if (op == Op::min || op == Op::max) return op == Op::min ? Limits::max() : Limits::min();
  } else if (op == Op::min || op == Op::max) {
    return T(op == Op::min ? Limits::infinity() : -Limits::infinity());
  }
  return T(static_cast<Via>(op == Op::prod ? 1 : 0));
}

}  // namespace

bool is_factor_of(DataType type, double value) {
  return with_type(type, [value]<class T>(T /*example*/) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      return value == std::trunc(value) && value >= static_cast<double>(Limits::min()) &&
             value < std::ldexp(1.0, Limits::digits);
    } else {
      using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
      return std::abs(value) <= std::numeric_limits<Real>::max();
    }
  });
}

Scalar to_scalar(DataType type, double value) {
  return with_type(type, [value]<class T>(T /*example*/) {
    using Via = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    return scalar_of(T(static_cast<Via>(value)));
  });
}

Scalar identity_of(DataType type, Op op) {
  Scalar scalar = with_type(value_type(type),
                            [op]<class T>(T /*example*/) { return scalar_of(identity<T>(op)); });
  // Its conversion from float saturates, although it has infinities.
  if (type == DataType::float8_e5m2 && (op == Op::min || op == Op::max))
    scalar.bytes[0] = op == Op::min ? std::byte{0x7c} : std::byte{0xfc};
  constexpr std::int64_t last_index = INT64_MAX;
  if (is_indexed(type))
    std::memcpy(&scalar.bytes[offsetof(Indexed<double>, index)], &last_index, sizeof last_index);
  return scalar;
}

}  // namespace tutti::core
