// Every reducing call on the types and ops that `double` cannot model, against a serial loop.

#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "core/util/hash.hpp"
#include "core/util/text.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::Indexed;
using tutti::Op;

enum class Reducing : std::uint8_t { all_reduce, reduce, reduce_scatter, scan, exclusive_scan };

/// One type and op, with the type erased so that one coroutine runs them all.
struct Reduction {
  std::string name;
  tutti::Options options;
  std::size_t width;
  std::function<tutti::Buffer(std::byte*, std::size_t, tutti::Memory)> view;
  std::function<void(int, std::size_t, std::byte*)> write_operand;
  /// Whether an element is the reduction of the first so many ranks' operands at an index.
  std::function<bool(const std::byte*, int, std::size_t)> is_result;
};

/// `operand` takes random bits. With no `identity`, rank 0's exclusive scan is not checked.
template <class T>
Reduction reduction(std::string name, const tutti::Options& options, T (*operand)(std::uint64_t),
                    T (*fold)(T, T), std::optional<T> identity) {
  const auto at = [operand](int rank, std::size_t i) {
    return operand(tutti::core::mix(i, rank, 1));
  };
  return {std::move(name),
          options,
          sizeof(T),
          [](std::byte* data, std::size_t count, tutti::Memory memory) {
            return tutti::Buffer(reinterpret_cast<T*>(data), count, memory);
          },
          [at](int rank, std::size_t i, std::byte* to) {
            const T value = at(rank, i);
            std::memcpy(to, &value, sizeof value);
          },
          [=](const std::byte* element, int ranks, std::size_t i) {
            T got{};
            std::memcpy(&got, element, sizeof got);
            if (ranks == 0) return !identity || got == *identity;
            T total = at(0, i);
            for (int rank = 1; rank < ranks; ++rank) total = fold(total, at(rank, i));
            return got == total;
          }};
}

template <class T>
T any_bits(std::uint64_t bits) {
  return static_cast<T>(bits);
}

template <class T>
void add_integers(std::vector<Reduction>& all, const std::string& name) {
  using Limits = std::numeric_limits<T>;
  const auto add = [&](Op op, T (*fold)(T, T), T identity) {
    all.push_back(reduction<T>(tutti::core::format("{} of {}", op, name), {.op = op}, any_bits<T>,
                               fold, identity));
  };
  using Bits = std::uint64_t;
  add(
      Op::sum, [](T a, T b) { return static_cast<T>(static_cast<Bits>(a) + static_cast<Bits>(b)); },
      0);
  add(
      Op::prod,
      [](T a, T b) { return static_cast<T>(static_cast<Bits>(a) * static_cast<Bits>(b)); }, 1);
  add(Op::min, [](T a, T b) { return std::min(a, b); }, Limits::max());
  add(Op::max, [](T a, T b) { return std::max(a, b); }, Limits::min());
  add(
      Op::bit_and,
      [](T a, T b) { return static_cast<T>(static_cast<Bits>(a) & static_cast<Bits>(b)); },
      static_cast<T>(-1));
  add(
      Op::bit_or,
      [](T a, T b) { return static_cast<T>(static_cast<Bits>(a) | static_cast<Bits>(b)); }, 0);
  add(
      Op::bit_xor,
      [](T a, T b) { return static_cast<T>(static_cast<Bits>(a) ^ static_cast<Bits>(b)); }, 0);
}

void add_booleans(std::vector<Reduction>& all) {
  const auto add = [&](Op op, bool (*operand)(std::uint64_t), bool (*fold)(bool, bool),
                       bool identity) {
    all.push_back(reduction<bool>(tutti::core::format("{} of bool", op), {.op = op}, operand, fold,
                                  identity));
  };
  const auto seldom = [](std::uint64_t bits) { return bits % 4 == 0; };
  const auto mostly = [](std::uint64_t bits) { return bits % 4 != 0; };
  for (const Op op : {Op::sum, Op::max, Op::bit_or})
    add(op, seldom, [](bool a, bool b) { return a || b; }, false);
  for (const Op op : {Op::prod, Op::min, Op::bit_and})
    add(op, mostly, [](bool a, bool b) { return a && b; }, true);
  add(Op::bit_xor, mostly, [](bool a, bool b) { return a != b; }, false);
}

/// The parts are small whole numbers, so that results are exact in any order.
template <class T>
void add_complex(std::vector<Reduction>& all) {
  using Z = std::complex<T>;
  const auto operand = [](std::uint64_t bits) {
    return Z(static_cast<T>(bits % 4) - 1, static_cast<T>(bits / 4 % 3) - 1);
  };
  all.push_back(reduction<Z>("sum of complex", {}, operand, [](Z a, Z b) { return a + b; }, Z(0)));
  all.push_back(reduction<Z>(
      "prod of complex", {.op = Op::prod}, operand, [](Z a, Z b) { return a * b; }, Z(1)));
}

/// Few values, so that there are many ties.
template <class T>
void add_indexed(std::vector<Reduction>& all) {
  using I = Indexed<T>;
  using Limits = std::numeric_limits<T>;
  const auto operand = [](std::uint64_t bits) {
    return I{static_cast<T>(static_cast<int>(bits % 3) - 1), static_cast<std::int64_t>(bits) / 4};
  };
  const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  all.push_back(reduction<I>(
      "min of Indexed", {.op = Op::min}, operand,
      [](I a, I b) { return std::pair(a.value, a.index) < std::pair(b.value, b.index) ? a : b; },
      I{highest, INT64_MAX}));
  all.push_back(reduction<I>(
      "max of Indexed", {.op = Op::max}, operand,
      [](I a, I b) { return std::pair(-a.value, a.index) < std::pair(-b.value, b.index) ? a : b; },
      I{lowest, INT64_MAX}));
}

void add_floats(std::vector<Reduction>& all) {
  const auto whole = [](std::uint64_t bits) { return static_cast<float>(bits % 100) - 50; };
  all.push_back(
      reduction<float>("sum of float", {}, whole, [](float a, float b) { return a + b; }, 0.0F));
  all.push_back(reduction<float>(
      "max of float", {.op = Op::max}, whole, [](float a, float b) { return std::max(a, b); },
      -std::numeric_limits<float>::infinity()));
}

using Triple = std::array<std::uint32_t, 3>;

/// Neither associative nor commutative.
Triple stir(Triple a, Triple b) { return {(a[1] * 31) + b[0], a[2] ^ (b[1] * 7), a[0] - b[2]}; }

Reduction own_function() {
  const auto operand = [](std::uint64_t bits) {
    return Triple{any_bits<std::uint32_t>(bits), any_bits<std::uint32_t>(bits >> 16U),
                  any_bits<std::uint32_t>(bits >> 32U)};
  };
  return reduction<Triple>("a function", {.function = stir}, operand, stir, {});
}

std::vector<Reduction> all_reductions() {
  std::vector<Reduction> all{own_function()};
  add_integers<std::int16_t>(all, "int16");
  add_integers<std::uint16_t>(all, "uint16");
  add_integers<std::int8_t>(all, "int8");
  add_integers<std::uint32_t>(all, "uint32");
  add_integers<std::int64_t>(all, "int64");
  add_booleans(all);
  add_complex<float>(all);
  add_complex<double>(all);
  add_indexed<int>(all);
  add_indexed<std::int64_t>(all);
  add_indexed<float>(all);
  add_indexed<double>(all);
  add_floats(all);
  constexpr auto subtract = [](float a, float b) { return a - b; };
  all.push_back(reduction<float>(
      "a lambda", {.function = subtract},
      [](std::uint64_t bits) { return static_cast<float>(bits % 1000) / 7; }, subtract, {}));
  return all;
}

tutti::Work start(const Rank& r, Reducing call, const tutti::Buffer& in, const tutti::Buffer& out,
                  const tutti::Options& options) {
  switch (call) {
    case Reducing::all_reduce: return r.world.all_reduce(in, out, options);
    case Reducing::reduce: return r.world.reduce(in, out, r.size / 2, options);
    case Reducing::reduce_scatter: return r.world.reduce_scatter(in, out, options);
    case Reducing::scan: return r.world.scan(in, out, options);
    default: return r.world.exclusive_scan(in, out, options);
  }
}

Task check(const Rank& r, const Reduction& each, Reducing call, std::size_t count, bool in_place) {
  const bool scatters = call == Reducing::reduce_scatter;
  const std::size_t own = scatters ? count * static_cast<std::size_t>(r.rank) : 0;
  const std::size_t inputs = scatters ? count * static_cast<std::size_t>(r.size) : count;
  const std::size_t out_at = (in_place ? own : inputs) * each.width;
  Bytes bytes((inputs + count) * each.width);
  for (std::size_t i = 0; i < inputs; ++i) each.write_operand(r.rank, i, &bytes[i * each.width]);
  const Block block(r.gpu, bytes.size());
  block.write(bytes);

  const tutti::Memory memory = r.gpu == nullptr ? tutti::Memory::host : tutti::Memory::device;
  const tutti::Buffer in = each.view(block.data(), inputs, memory);
  const tutti::Buffer out = each.view(block.data() + out_at, count, memory);
  const tutti::Error error = co_await outcome(start(r, call, in, out, each.options));
  if (r.gpu != nullptr && each.options.function) {
    CHECK_ERROR(error, Errc::invalid_argument, "is for host memory only");
    co_return;
  }
  CHECK_OK(error);
  if (call == Reducing::reduce && r.rank != r.size / 2) co_return;
  block.read(bytes);
  int ranks = r.size;
  if (call >= Reducing::scan) ranks = call == Reducing::scan ? r.rank + 1 : r.rank;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < count; ++i)
    wrong += each.is_result(&bytes[out_at + (i * each.width)], ranks, own + i) ? 0U : 1U;
  CHECK_MESSAGE(wrong == 0, each.name, ", call ", static_cast<int>(call), ", count ", count);
}

Task check_all_calls(const Rank& r, std::vector<Reduction> reductions, std::size_t count) {
  int turn = 0;
  for (const Reduction& each : reductions) {
    for (int call = 0; call <= static_cast<int>(Reducing::exclusive_scan); ++call) {
      const bool scatters = call == static_cast<int>(Reducing::reduce_scatter);
      co_await check(r, each, static_cast<Reducing>(call),
                     scatters ? (count / static_cast<std::size_t>(r.size)) + 1 : count,
                     (++turn + r.rank) % 2 == 0);
    }
  }
}

/// One of each width, and of each way to cut a call into pieces.
Task check_large_calls(Rank& r) {
  std::vector<Reduction> some{own_function()};
  add_complex<float>(some);
  add_indexed<float>(some);
  return check_all_calls(r, some, 40009);
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("bits, booleans, short integers, complex and indexed values, and functions reduce") {
    conformance([](Rank& r) { return check_all_calls(r, all_reductions(), 67); });
    spmd(On::host, {11}, [](Rank& r) { return check_all_calls(r, all_reductions(), 5); });
  }

  TEST_CASE("they also reduce in many rounds") {
    spmd(On::both, {2}, check_large_calls);
    spmd(On::host, {1, 5, 11}, check_large_calls);
  }

  TEST_CASE("averages of short integers and complex numbers do not overflow") {
    spmd(On::host, {2, 11}, [](Rank& r) -> Task {
      const std::complex<float> huge(3e38F, -2);
      std::vector<std::complex<float>> numbers(20000, huge);
      std::vector<std::int16_t> shorts(70000, static_cast<std::int16_t>(-32000 - (2 * r.rank)));
      co_await r.world.all_reduce(numbers, {.op = Op::avg});
      co_await r.world.all_reduce(shorts, {.op = Op::avg});
      CHECK(std::abs((numbers.back().real() / huge.real()) - 1) < 1e-5F);
      CHECK(numbers.back().imag() == -2);
      CHECK(std::ranges::count(shorts, -32000 - (r.size - 1)) == 70000);
    });
  }

  TEST_CASE("a NaN wins among indexed values, at its lowest index") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const Block block(r.gpu, sizeof(Indexed<float>));
      for (const Op op : {Op::min, Op::max}) {
        std::array own{Indexed<float>{r.rank % 2 == 0 ? 1.0F : std::nanf(""), 10 - r.rank}};
        block.write(std::as_bytes(std::span(own)));
        co_await r.world.all_reduce(block.buffer(tutti::DataType::indexed_float32, 0, 1),
                                    {.op = op});
        block.read(std::as_writable_bytes(std::span(own)));
        CHECK((std::isnan(own[0].value) && own[0].index == 7));
      }
    });
  }

  TEST_CASE("a scan of narrow floats rounds once, at any size") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      // 2048 + 1 is 2048 in float16.
      for (std::size_t count = 1; count < 200000; count *= 99999) {
        std::vector<tutti::Float16> values(count, tutti::Float16(r.rank == 0 ? 2048.0F : 1.0F));
        co_await r.world.scan(values, values);
        CHECK(static_cast<float>(values.back()) == (r.rank == 2 ? 2050 : 2048));
      }
    });
  }

  TEST_CASE("the identity of a minimum is infinity, also where conversions saturate") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      constexpr std::array infinity{std::byte{0x7c}};
      const Block block(r.gpu, 1);
      block.write(infinity);
      const tutti::Buffer value = block.buffer(tutti::DataType::float8_e5m2, 0, 1);
      co_await r.world.exclusive_scan(value, value, {.op = Op::min});
      std::array<std::byte, 1> result{};
      block.read(result);
      CHECK(result == infinity);
    });
  }

  TEST_CASE("short integers are averaged and scaled without overflow on the way") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      std::array<std::int16_t, 2> values{static_cast<std::int16_t>(-32000 - (3 * r.rank)), 100};
      const Block block(r.gpu, sizeof values);
      block.write(std::as_bytes(std::span(values)));
      co_await r.world.all_reduce(block.buffer(tutti::DataType::int16, 0, 1), {.op = Op::avg});
      co_await r.world.all_reduce(block.buffer(tutti::DataType::int16, 1, 1),
                                  {.op = Op::premul_sum, .scale = r.rank - 3.0});
      block.read(std::as_writable_bytes(std::span(values)));
      CHECK((values[0] == -32001 && values[1] == -500));
    });
  }

  TEST_CASE("a function takes elements that are larger than a message") {
    spmd(On::host, {2, 3}, [](Rank& r) -> Task {
      using Large = std::array<int, 70001>;
      constexpr auto append = [](const Large& digits, const Large& next) {
        Large result = digits;
        result.back() = (10 * digits.back()) + next.back();
        return result;
      };
      std::vector<Large> values(3);
      for (Large& value : values) value.back() = r.rank + 1;
      std::vector<Large> before = values;
      co_await r.world.exclusive_scan(values, before, {.function = append});
      co_await r.world.all_reduce(values, {.function = append});
      CHECK(values[2].back() == (r.size == 2 ? 12 : 123));
      CHECK(before[2].back() == (r.rank == 2 ? 12 : 1));
    });
  }
}

TEST_SUITE("depth-large") {
  TEST_CASE("scans and folds that outgrow their temporary memory run in parts") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      std::vector<Reduction> all;
      add_integers<std::int64_t>(all, "int64");
      constexpr std::size_t count = (std::size_t{2} << 20U) + 5;
      co_await check(r, all.front(), Reducing::exclusive_scan, count, true);
      co_await check(r, all.back(), Reducing::reduce_scatter, count, true);
    });
  }
}

}  // namespace test
