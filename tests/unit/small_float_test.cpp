#include <bit>
#include <cmath>
#include <limits>

#include "host/reduction.hpp"
#include "support/checks.hpp"
#include "support/reference.hpp"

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

template <class T>
T reduce(Op op, const std::vector<T>& values) {
  std::vector<const std::byte*> sources;
  sources.reserve(values.size());
  for (const T& value : values) sources.push_back(reinterpret_cast<const std::byte*>(&value));
  T result{};
  tutti::host::reduce(tutti::data_type_of<T>, op, sources, reinterpret_cast<std::byte*>(&result),
                      1);
  return result;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("narrow floats convert exactly and round to even") {
    check_format<tutti::Float16, std::uint16_t>(0x7bff, INFINITY);
    check_format<tutti::BFloat16, std::uint16_t>(0x7f7f, INFINITY);
    check_format<tutti::Float8E4M3, std::uint8_t>(0x7e, 448);
    check_format<tutti::Float8E5M2, std::uint8_t>(0x7b, 57344);
  }

  TEST_CASE("host reductions accumulate wide, wrap integers and pass over NaN") {
    std::vector ones(9, tutti::BFloat16(1));
    ones[0] = tutti::BFloat16(256);
    CHECK(static_cast<float>(reduce(Op::sum, ones)) == 264);
    CHECK(static_cast<float>(reduce(Op::avg, std::vector(8, tutti::Float16(65504)))) == 65504);
    CHECK(reduce<std::int8_t>(Op::sum, {127, 1}) == -128);
    CHECK(reduce<std::int64_t>(Op::prod, {INT64_MAX, 2}) == -2);
    CHECK(reduce<std::uint64_t>(Op::max, {UINT64_MAX - 1, UINT64_MAX}) == UINT64_MAX);
    CHECK(reduce<int>(Op::avg, {-7, 0}) == -3);
    CHECK(reduce<float>(Op::min, {NAN, 2, NAN, 3}) == 2);
  }
}

}  // namespace test
