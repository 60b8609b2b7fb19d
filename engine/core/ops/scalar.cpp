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
    const T element(static_cast<Via>(value));
    Scalar scalar;
    std::memcpy(scalar.bytes.data(), &element, sizeof(element));
    return scalar;
  });
}

}  // namespace tutti::core
