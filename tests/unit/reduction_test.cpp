#include "host/reduce/reduction.hpp"

#include <bit>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "support/checks.hpp"

namespace test {
namespace {

using tutti::Op;
using tutti::host::Isa;
using tutti::host::Output;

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

template <class T>
T plain_step(Op op, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return b;
  }
  if (op == Op::min) return b < a ? b : a;
  if (op == Op::max) return a < b ? b : a;
  if constexpr (std::is_floating_point_v<T>) {
    return op == Op::prod ? a * b : a + b;
  } else {
    T result{};
    op == Op::prod ? __builtin_mul_overflow(a, b, &result) : __builtin_add_overflow(a, b, &result);
    return result;
  }
}

template <class Wide, class T>
Wide plain_mean(const std::vector<std::vector<T>>& ranks, std::size_t i) {
  __extension__ using Sum = std::conditional_t<std::is_integral_v<T>, __int128, Wide>;
  const auto mean = [&](Sum unit) {
    Sum total = static_cast<Sum>(ranks.front()[i]) / unit;
    for (const auto& rank : std::span(ranks).subspan(1)) total += static_cast<Sum>(rank[i]) / unit;
    return static_cast<Wide>(total / (static_cast<Sum>(ranks.size()) / unit));
  };
  return std::isfinite(mean(1)) ? mean(1) : mean(static_cast<Sum>(std::bit_ceil(ranks.size())));
}

/// One element at a time, as the guide says.
template <class T>
T plain_reduce(Op op, const std::vector<std::vector<T>>& ranks, std::size_t i) {
  using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  auto total = static_cast<Wide>(ranks.front()[i]);
  for (const auto& rank : std::span(ranks).subspan(1)) {
    total = plain_step(op, total, static_cast<Wide>(rank[i]));
  }
  if (op == Op::avg) total = plain_mean<Wide>(ranks, i);
  if constexpr (std::is_same_v<Wide, float>) {
    if (std::isnan(total)) total = std::bit_cast<float>(INT32_MAX);
  } else if constexpr (std::is_same_v<Wide, double>) {
    if (std::isnan(total)) total = std::bit_cast<double>(INT64_MAX);
  }
  return static_cast<T>(total);
}

/// Any bits at all, so that NaNs, infinities and subnormals meet.
template <class T>
void check_all_sets(std::size_t size, std::size_t count, std::mt19937& random) {
  std::vector ranks(size, std::vector<T>(count));
  std::vector<const std::byte*> sources;
  for (std::vector<T>& rank : ranks) {
    for (std::byte& bits : std::as_writable_bytes(std::span(rank))) {
      const auto draw = random();
      bits = static_cast<std::byte>(draw % 3 == 0 ? 0 - ((draw >> 8U) & 1U) : draw >> 8U);
    }
    sources.push_back(std::as_bytes(std::span(rank)).data());
  }
  for (const Op op : {Op::sum, Op::prod, Op::min, Op::max, Op::avg}) {
    // One element into its buffer, which leaves it unaligned.
    std::vector<T> expected(count + 2, T(1));
    for (std::size_t i = 0; i < count; ++i) expected[i + 1] = plain_reduce(op, ranks, i);
    for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
      for (const Output output : {Output::cached, Output::uncached}) {
        if (isa > tutti::host::best_isa()) continue;
        std::vector<T> got(count + 2, T(1));
        tutti::host::reduce(tutti::data_type_of<T>, op, sources,
                            reinterpret_cast<std::byte*>(&got[1]), count, output, isa);
        CHECK_MESSAGE(std::ranges::equal(as_bytes(std::span(got)), as_bytes(std::span(expected))),
                      "type ", int(tutti::data_type_of<T>), ", op ", int(op), ", set ", int(isa),
                      ", ", size, " ranks, ", count, " elements");
      }
    }
  }
}

template <class... Types>
void check_types() {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
  for (const std::size_t size : {2U, 5U}) {
    for (const std::size_t count : {1U, 31U, 9001U})
      (check_all_sets<Types>(size, count, random), ...);
  }
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("host reductions accumulate wide, wrap integers and keep NaN") {
    std::vector ones(9, tutti::BFloat16(1));
    ones[0] = tutti::BFloat16(256);
    CHECK(static_cast<float>(reduce(Op::sum, ones)) == 264);
    CHECK(static_cast<float>(reduce(Op::avg, std::vector(8, tutti::Float16(65504)))) == 65504);
    CHECK(reduce<std::int8_t>(Op::sum, {127, 1}) == -128);
    CHECK(reduce<std::int64_t>(Op::prod, {INT64_MAX, 2}) == -2);
    CHECK(reduce<std::uint64_t>(Op::max, {UINT64_MAX - 1, UINT64_MAX}) == UINT64_MAX);
    CHECK(reduce<int>(Op::avg, {-7, 0}) == -3);
    CHECK(std::isnan(reduce<float>(Op::min, {NAN, 2, 3})));
    CHECK(std::isnan(reduce<double>(Op::max, {1e-12, NAN})));
  }

  TEST_CASE("a mean that fits its type is right") {
    CHECK(reduce<std::uint8_t>(Op::avg, {200, 200}) == 200);
    CHECK(reduce(Op::avg, std::vector<std::int8_t>(300, -128)) == -128);
    CHECK(reduce<std::uint32_t>(Op::avg, {UINT32_MAX, UINT32_MAX, 0}) == UINT32_MAX / 3 * 2);
    CHECK(reduce<std::int64_t>(Op::avg, {INT64_MIN, INT64_MIN + 1}) == INT64_MIN + 1);
    CHECK(reduce<std::uint64_t>(Op::avg, {UINT64_MAX, UINT64_MAX - 1}) == UINT64_MAX - 1);
    for (std::size_t ranks = 2; ranks < 40; ++ranks) {
      for (const float value : {0x1.8p127F, -0x1.8p127F, FLT_TRUE_MIN, INFINITY})
        CHECK(reduce(Op::avg, std::vector(ranks, value)) == value);
      CHECK(std::isfinite(reduce(Op::avg, std::vector(ranks, DBL_MAX))));
    }
  }

  TEST_CASE("every instruction set that this processor has gives the bits of a plain loop") {
    check_types<std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t,
                float, double, tutti::Float16, tutti::BFloat16, tutti::Float8E4M3,
                tutti::Float8E5M2>();
  }

  TEST_CASE("a thread's rounding mode changes no result, and is kept") {
    const std::vector values{1.0F, 1e-10F};
    std::fesetround(FE_UPWARD);
    const float sum = reduce(Op::sum, values);
    const volatile float tiny = values[1];
    const volatile float rounded_up = 1 + tiny;
    std::fesetround(FE_TONEAREST);
    CHECK(sum == 1);
    CHECK(float{rounded_up} > 1);
  }
}

}  // namespace test
