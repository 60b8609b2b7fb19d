// The pre-multiplied sum, reducing 16-bit floats as `float`, NaN, and averages of large values.

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "core/util/text.hpp"
#include "support/reference.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

/// Values of one type, in the memory of the backend under test.
class Numbers {
 public:
  Numbers(const Rank& r, DataType type, std::size_t count, const Values& values)
      : type_(type), block_(r.gpu, count * size_of(type)) {
    block_.write(encode(type, count, values));
  }

  [[nodiscard]] tutti::Buffer all() const {
    return block_.buffer(type_, 0, block_.size() / size_of(type_));
  }
  /// Describes the first of `count` values from `offset` that is not exactly as expected.
  [[nodiscard]] std::string wrong(std::size_t offset, std::size_t count,
                                  const Values& expected) const {
    Bytes got(block_.size());
    block_.read(got);
    return compare(type_, Op::sum, 0, got, offset, count, expected);
  }

 private:
  DataType type_;
  Block block_;
};

/// Runs each kind of reduction on n blocks of `each` values, and compares them with `expected`.
Task check_reductions(const Rank& r, DataType type, std::size_t each, const tutti::Options& options,
                      const Values& input, const Values& expected) {
  const auto size = static_cast<std::size_t>(r.size);
  const std::size_t own = static_cast<std::size_t>(r.rank) * each;
  const Values own_block = [&](std::size_t i) { return expected(own + i); };
  const Values zeros = [](std::size_t) { return 0.0; };
  const std::vector counts(size, each);
  const Numbers in(r, type, size * each, input);
  const Numbers out(r, type, size * each, zeros);
  const Numbers rooted(r, type, size * each, zeros);
  const Numbers share(r, type, each, zeros);
  const Numbers in_place(r, type, size * each, input);
  const tutti::Batch batch = r.world.batch();
  batch.all_reduce(in.all(), out.all(), options);
  batch.reduce(in.all(), rooted.all(), r.size - 1, options);
  batch.reduce_scatter_v(in.all(), {counts}, share.all(), options);
  batch.reduce_scatter(in_place.all(), in_place.all().part(own, each), options);
  co_await batch.start();
  CHECK(out.wrong(0, size * each, expected) == "");
  CHECK(rooted.wrong(0, size * each, r.rank == r.size - 1 ? expected : zeros) == "");
  CHECK(share.wrong(0, each, own_block) == "");
  CHECK(in_place.wrong(own, each, own_block) == "");
  CHECK(in.wrong(0, size * each, input) == "");
  batch.all_reduce(in.all(), options);
  co_await batch.start();
  CHECK(in.wrong(0, size * each, expected) == "");
}

/// Runs each kind of reduction on the values, repeated to make n blocks.
template <class T>
Task check_bits(const Rank& r, Op op, std::vector<T> input, std::vector<T> expected) {
  constexpr DataType type = tutti::data_type_of<T>;
  CAPTURE(tutti::core::format("{} {}", type, op));
  const auto size = static_cast<std::size_t>(r.size);
  // Enough for the algorithms of large calls.
  const std::size_t each = input.size() * (1 + (4000 / input.size()));
  std::vector<T> values(size * each);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = input[i % input.size()];
  const std::array blocks{Block(r.gpu, sizeof(T) * size * each), Block(r.gpu, sizeof(T) * each),
                          Block(r.gpu, sizeof(T) * size * each)};
  blocks[0].write(std::as_bytes(std::span(values)));
  const tutti::Buffer all = blocks[0].buffer(type, 0, size * each);
  const tutti::Options options{.op = op};
  co_await r.world.reduce_scatter(all, blocks[1].buffer(type, 0, each), options);
  co_await r.world.reduce(all, blocks[2].buffer(type, 0, size * each), 0, options);
  co_await r.world.all_reduce(all, options);
  for (const Block& block : std::span(blocks).first(r.rank == 0 ? 3 : 2)) {
    values.resize(block.size() / sizeof(T));
    block.read(std::as_writable_bytes(std::span(values)));
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      using Number = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
      const auto got = static_cast<Number>(values[i]);
      const auto wanted = static_cast<Number>(expected[i % expected.size()]);
      if (std::isnan(wanted) ? !std::isnan(got) : got != wanted) ++wrong;
    }
    CHECK(wrong == 0);
  }
}

/// Each rank has a NaN of either sign somewhere, among numbers of both signs.
template <class T>
Task check_extremes(const Rank& r) {
  const auto tiny = [](int rank) {
    return rank < 2 ? static_cast<float>((2 * rank) - 1) * 0x1p-9F : 0.0F;
  };
  const auto row = [&](int rank) {
    const float nan = rank % 2 == 0 ? NAN : -NAN;
    std::vector values{tiny(rank), rank == 1 ? -448.0F : -1.5F, rank == 1 ? INFINITY : 2.0F};
    for (int place = 0; place < r.size; ++place) values.push_back(place == rank ? nan : 1e-12F);
    return std::vector<T>(values.begin(), values.end());
  };
  for (const Op op : {Op::min, Op::max}) {
    std::vector<T> expected = row(0);
    for (int rank = 1; rank < r.size; ++rank) {
      std::ranges::transform(expected, row(rank), expected.begin(), [op](T one, T other) {
        const auto a = static_cast<float>(one);
        const auto b = static_cast<float>(other);
        return std::isnan(b) || (op == Op::min ? b < a : a < b) ? other : one;
      });
    }
    co_await check_bits(r, op, row(r.rank), expected);
  }
}

/// The type's limits, and seeded values of any size.
template <class T>
Task check_means(const Rank& r) {
  __extension__ using Sum = __int128;
  using Limits = std::numeric_limits<T>;
  const auto row = [](int rank) {
    std::mt19937_64 random(static_cast<unsigned>(rank));
    std::vector<T> values{Limits::max(), Limits::min(),
                          static_cast<T>(rank == 1 ? Limits::min() + 1 : Limits::min()),
                          static_cast<T>(rank == 0 ? -1 : 0)};
    while (values.size() < 40) values.push_back(static_cast<T>(random()));
    return values;
  };
  std::vector<Sum> sums(40);
  for (int rank = 0; rank < r.size; ++rank)
    std::ranges::transform(sums, row(rank), sums.begin(), std::plus());
  std::vector<T> means(sums.size());
  std::ranges::transform(sums, means.begin(),
                         [&](Sum sum) { return static_cast<T>(sum / r.size); });
  co_await check_bits(r, Op::avg, row(r.rank), means);
}

}  // namespace

TEST_SUITE("depth") {
  TEST_CASE("min and max give NaN where any rank has one") {
    spmd(On::both, {1, 2, 4, 9}, [](Rank& r) -> Task {
      co_await check_extremes<float>(r);
      co_await check_extremes<double>(r);
      co_await check_extremes<tutti::Float16>(r);
      co_await check_extremes<tutti::BFloat16>(r);
      co_await check_extremes<tutti::Float8E4M3>(r);
      co_await check_extremes<tutti::Float8E5M2>(r);
    });
  }

  TEST_CASE("an average is right though the sum does not fit the type") {
    spmd(On::both, {1, 2, 3, 4, 9}, [](Rank& r) -> Task {
      co_await check_means<std::int8_t>(r);
      co_await check_means<std::uint8_t>(r);
      co_await check_means<std::int32_t>(r);
      co_await check_means<std::uint32_t>(r);
      co_await check_means<std::int64_t>(r);
      co_await check_means<std::uint64_t>(r);
      // NCCL multiplies by 1 / n, which rounds.
      if (r.gpu != nullptr && !std::has_single_bit(static_cast<unsigned>(r.size))) co_return;
      const std::vector floats{0x1.8p127F, -0x1.8p127F, 3.0F};
      const std::vector<tutti::BFloat16> narrow(floats.begin(), floats.end());
      const std::vector doubles{0x1.8p1023, -0x1.8p1023, 3.0};
      co_await check_bits(r, Op::avg, floats, floats);
      co_await check_bits(r, Op::avg, narrow, narrow);
      co_await check_bits(r, Op::avg, doubles, doubles);
    });
  }

  TEST_CASE("premul_sum scales each rank's values by its own factor") {
    spmd(On::both, {1, 2, 4}, [](Rank& r) -> Task {
      for (const DataType type : all_types) {
        const bool is_fp8 = type == DataType::float8_e4m3 || type == DataType::float8_e5m2;
        if (is_fp8) continue;
        const double unit = type < DataType::float16 ? 1 : 0.25;
        const Values input = [](std::size_t i) { return static_cast<double>(i % 7); };
        const Values expected = [&](std::size_t i) { return input(i) * unit * r.sum_of_ranks(); };
        const tutti::Options options{
            .op = Op::premul_sum, .scale = unit * (r.rank + 1), .wide = type == DataType::bfloat16};
        co_await check_reductions(r, type, size_of(type) == 2 ? 35000 : 9, options, input,
                                  expected);
      }
    });
  }

  TEST_CASE("a small average of floats is scaled in each kind of reduction") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      const Values input = [](std::size_t i) { return static_cast<double>(i % 7); };
      const tutti::Options options{.op = Op::avg};
      co_await check_reductions(r, DataType::float32, 9, options, input, input);
    });
  }

  TEST_CASE("a wide sum is rounded once: 256 and seven ones make 264 in bfloat16") {
    spmd(On::both, {2, 4, 8}, [](Rank& r) -> Task {
      // Each rank has the 256 somewhere, so that no order of adding gets all sums right by luck.
      const Values input = [&](std::size_t i) {
        return std::cmp_equal(i % 8, r.rank) ? 256.0 : 1.0;
      };
      const Values expected = [&](std::size_t i) {
        const double exact = std::cmp_less(i % 8, r.size) ? 255 + r.size : r.size;
        return exact < 256 ? exact : 2 * std::nearbyint(exact / 2);
      };
      const tutti::Options options{.wide = true};
      co_await check_reductions(r, DataType::bfloat16, 40, options, input, expected);
      if (r.gpu == nullptr || r.size < 4) co_return;
      const Numbers narrow(r, DataType::bfloat16, 40, input);
      const tutti::Work work = r.world.all_reduce(narrow.all());
      co_await work.wait();
      CHECK(narrow.wrong(0, 40, expected) != "");
    });
  }

  TEST_CASE("a wide average of values near float16's largest does not overflow") {
    spmd(On::both, {2, 4, 8}, [](Rank& r) -> Task {
      const Values input = [&](std::size_t i) {
        return (i % 2 == 0 ? 1 : -1) * (65504.0 - (64 * r.rank));
      };
      const Values expected = [&](std::size_t i) {
        return (i % 2 == 0 ? 1 : -1) * (65504.0 - (32 * (r.size - 1)));
      };
      const tutti::Options options{.op = Op::avg, .wide = true};
      co_await check_reductions(r, DataType::float16, 10, options, input, expected);
    });
  }

  TEST_CASE("the GPU widens and rounds every 16-bit value as the host does, in a plan too") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      std::vector<std::uint16_t> patterns(65536);
      std::iota(patterns.begin(), patterns.end(), 0);
      const Block block(r.gpu, patterns.size() * 2);
      for (const DataType type : {DataType::float16, DataType::bfloat16}) {
        const tutti::Options options{.op = Op::premul_sum, .scale = 1.5, .wide = true};
        std::vector<std::uint16_t> on_host = patterns;
        std::vector<std::uint16_t> on_gpu(patterns.size());
        const tutti::Batch batch = r.world.batch();
        batch.all_reduce(tutti::Buffer(on_host.data(), on_host.size(), type, tutti::Memory::host),
                         options);
        co_await batch.start();
        batch.all_reduce(block.buffer(type, 0, patterns.size()), options);
        const tutti::Plan plan = co_await batch.plan();
        for (int round = 0; round < 2; ++round) {
          block.write(std::as_bytes(std::span(patterns)));
          co_await plan.start();
        }
        block.read(std::as_writable_bytes(std::span(on_gpu)));
        const unsigned infinity = type == DataType::float16 ? 0x7c00 : 0x7f80;
        const auto alike = [&](unsigned a, unsigned b) {
          return a == b || std::min(a & 0x7fffU, b & 0x7fffU) > infinity;
        };
        CHECK(std::ranges::equal(on_host, on_gpu, alike));
      }
    });
  }

  TEST_CASE("a scale or `wide` that does not fit its call is refused") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const auto scaled = [&](double scale) {
        return outcome(r.world.all_reduce(value, {.op = Op::premul_sum, .scale = scale}));
      };
      CHECK_ERROR(co_await outcome(r.world.all_reduce(value, {.scale = 2})), Errc::invalid_argument,
                  "Op::premul_sum");
      CHECK_ERROR(co_await scaled(0.5), Errc::invalid_argument,
                  "scale is 0.5, which int32 does not hold");
      CHECK_ERROR(co_await scaled(2147483648.0), Errc::invalid_argument, "in range");
      CHECK_ERROR(co_await scaled(std::nan("")), Errc::invalid_argument, "finite");
      CHECK_OK(co_await scaled(-3));
      CHECK(value.all(-6));
      const Block block(r.gpu, 16);
      const tutti::Buffer fp8 = block.buffer(DataType::float8_e4m3, 0, 16);
      const tutti::Buffer half = block.buffer(DataType::float16, 0, 8);
      if (r.gpu != nullptr) {
        CHECK_ERROR(co_await outcome(r.world.all_reduce(fp8, {.wide = true})),
                    Errc::invalid_argument, "16-bit");
        r.world.all_reduce(half, {.wide = r.rank == 0}).detach();
      } else {
        r.world.all_reduce(half, {.op = r.rank == 0 ? Op::premul_sum : Op::sum}).detach();
      }
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::mismatch,
                  r.gpu != nullptr ? "sum, wide)" : "premul_sum)");
    });
  }
}

TEST_SUITE("depth-large") {
  TEST_CASE("a wide reduction goes through a buffer of bounded size, a part at a time") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      constexpr std::size_t each = (std::size_t{4} << 20U) + 1001;
      const auto value = [](std::size_t i, int factor) {
        return tutti::BFloat16(static_cast<float>(i % 61) * static_cast<float>(factor));
      };
      std::vector<tutti::BFloat16> values(2 * each);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = value(i, r.rank + 1);
      const Block block(r.gpu, values.size() * 2);
      block.write(std::as_bytes(std::span(values)));
      const tutti::Buffer all = block.buffer(DataType::bfloat16, 0, 2 * each);
      const std::size_t own = r.rank == 0 ? 0 : each;
      const tutti::Buffer share = all.part(own, each);
      co_await r.world.all_reduce(all, {.op = Op::max, .wide = true});
      co_await r.world.reduce_scatter(all, share, {.wide = true});
      block.read(std::as_writable_bytes(std::span(values)));
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int factor = i >= own && i < own + each ? 4 : 2;
        if (static_cast<float>(values[i]) != static_cast<float>(value(i, factor))) ++wrong;
      }
      CHECK(wrong == 0);
    });
  }
}

}  // namespace test
