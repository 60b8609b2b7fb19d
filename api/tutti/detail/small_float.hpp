#pragma once

#include <bit>
#include <cstdint>

namespace tutti::detail {

enum class Overflow : std::uint8_t {
  to_infinity,
  saturate,             ///< The format has infinities, but conversion stops at the largest value.
  saturate_no_infinity  ///< The top exponent holds ordinary values and a single NaN.
};

/// Storage for a floating-point format narrower than `float`. Rounds to nearest, ties to even.
template <class Bits, unsigned MantissaBits, Overflow Mode>
class SmallFloat {
 public:
  SmallFloat() = default;
  constexpr explicit SmallFloat(float value) noexcept : bits_(narrow(value)) {}

  constexpr explicit operator float() const noexcept {
    const std::uint32_t magnitude = bits_ & nan;
    std::uint32_t wide = (magnitude << shift) + rebias;
    if constexpr (rebias != 0) {
      const float subnormal = std::bit_cast<float>(wide + one_exponent) - smallest_normal;
      wide = magnitude < (1U << MantissaBits) ? std::bit_cast<std::uint32_t>(subnormal) : wide;
      wide = magnitude > largest ? (magnitude << shift) | wide_infinity : wide;
    }
    return std::bit_cast<float>(wide | (static_cast<std::uint32_t>(bits_ >> sign_bit) << 31U));
  }

 private:
  static constexpr unsigned sign_bit = (sizeof(Bits) * 8) - 1;
  static constexpr unsigned shift = 23 - MantissaBits;
  static constexpr std::uint32_t one_exponent = 1U << 23U;
  static constexpr std::uint32_t wide_infinity = 0xffU * one_exponent;
  static constexpr std::uint32_t bias = (1U << (sign_bit - MantissaBits - 1)) - 1;
  static constexpr std::uint32_t rebias = (127 - bias) * one_exponent;
  static constexpr float smallest_normal = std::bit_cast<float>(rebias + one_exponent);
  static constexpr std::uint32_t nan = (1U << sign_bit) - 1;
  static constexpr std::uint32_t largest =
      Mode == Overflow::saturate_no_infinity ? nan - 1 : nan - (1U << MantissaBits);

  static constexpr Bits narrow(float value) noexcept {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7fffffffU;
    const std::uint32_t half = (1U << (shift - 1)) - 1 + ((magnitude >> shift) & 1U);
    std::uint32_t bits = (magnitude - rebias + half) >> shift;
    if constexpr (rebias != 0) {
      // Adding this constant leaves the rounded subnormal in the low bits of the sum.
      constexpr std::uint32_t aligner = rebias + ((shift + 1) * one_exponent);
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(aligner);
      bits = magnitude < rebias + one_exponent ? std::bit_cast<std::uint32_t>(sum) - aligner : bits;
    }
    constexpr std::uint32_t limit = Mode == Overflow::to_infinity ? largest + 1 : largest;
    bits = bits > limit ? limit : bits;
    bits = magnitude > wide_infinity ? nan : bits;
    return static_cast<Bits>(bits | ((wide >> 31U) << sign_bit));
  }

  Bits bits_;
};

}  // namespace tutti::detail
