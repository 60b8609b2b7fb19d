#include <bit>
#include <cmath>
#include <limits>

#include "support/checks.hpp"
#include "support/reference.hpp"
#include "tutti/data_type.hpp"

namespace test {
namespace {

/// Checks every finite value, and the rounding on both sides of each midpoint.
template <class Small, class Bits>
void check_format(unsigned largest_bits, float past_largest) {
  const auto reference = [](unsigned bits) {
    return static_cast<float>(
        decode(tutti::data_type_of<Small>, reinterpret_cast<const std::byte*>(&bits)));
  };
  const auto narrow = [](float value) -> unsigned { return std::bit_cast<Bits>(Small(value)); };
  const unsigned sign = 1U << ((8 * sizeof(Bits)) - 1);
  int wrong = 0;
  for (unsigned bits = 0; bits <= largest_bits; ++bits) {
    const float value = reference(bits);
    if (static_cast<float>(std::bit_cast<Small>(static_cast<Bits>(bits))) != value) ++wrong;
    if (narrow(value) != bits || narrow(-value) != (bits | sign)) ++wrong;
    if (bits == largest_bits) break;
    const float middle = value + ((reference(bits + 1) - value) / 2);
    if (narrow(middle) != bits + (bits % 2)) ++wrong;
    if (narrow(std::nextafter(middle, 0.0F)) != bits ||
        narrow(std::nextafter(middle, INFINITY)) != bits + 1)
      ++wrong;
  }
  CHECK(wrong == 0);
  CHECK(static_cast<float>(Small(std::numeric_limits<float>::max())) == past_largest);
  CHECK(static_cast<float>(Small(-INFINITY)) == -past_largest);
  CHECK(std::isnan(static_cast<float>(Small(NAN))));
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("narrow floats convert exactly and round to even") {
    check_format<tutti::Float16, std::uint16_t>(0x7bff, INFINITY);
    check_format<tutti::BFloat16, std::uint16_t>(0x7f7f, INFINITY);
    check_format<tutti::Float8E4M3, std::uint8_t>(0x7e, 448);
    check_format<tutti::Float8E5M2, std::uint8_t>(0x7b, 57344);
  }
}

}  // namespace test
