// The part of Exercise for the calls that `bench::Operation` does not describe.

#include <numeric>

#include "bench/pattern.hpp"
#include "core/util/hash.hpp"
#include "soak/exercise.hpp"

namespace soak {
namespace {

using Words = std::vector<std::uint16_t>;
constexpr auto word_type = tutti::DataType::uint16;
constexpr std::size_t most_words = 1U << 16U;

Words words_of(unsigned seed, int from, int to, std::size_t count) {
  Words words(count);
  for (std::size_t i = 0; i < count; ++i)
    words[i] = static_cast<std::uint16_t>(tutti::core::mix(seed, from, to, i));
  return words;
}

std::uint64_t count_differences(const Words& expected, const test::Bytes& output) {
  Words found(expected.size());
  std::copy_n(output.data(), found.size() * sizeof(found[0]),
              reinterpret_cast<std::byte*>(found.data()));
  return std::inner_product(expected.begin(), expected.end(), found.begin(), std::uint64_t{0},
                            std::plus(), std::not_equal_to());
}

}  // namespace

tutti::Work Exercise::start_reduction(const tutti::Group& group, Lane& lane, Random& random) {
  const auto count = 1 + static_cast<std::size_t>(below(random, 1 << below(random, 17)));
  const int form = below(random, 3);
  const bool adds = below(random, 2) == 0;
  const int operands = form == 0 ? group.size() : group.rank() + form - 1;
  Words expected(count);
  for (int rank = 0; rank < operands; ++rank) {
    const Words operand = words_of(lane.seed, rank, 0, count);
    std::ranges::transform(expected, operand, expected.begin(), [adds](unsigned a, unsigned b) {
      return static_cast<std::uint16_t>(adds ? a + b : a ^ b);
    });
  }
  lane.count_wrong = [expected](const auto& output) { return count_differences(expected, output); };
  const Words own = words_of(lane.seed, group.rank(), 0, count);
  lane.in.write(std::as_bytes(std::span(own)));
  const tutti::Buffer in = lane.in.buffer(word_type, 0, count);
  const tutti::Buffer out = lane.out.buffer(word_type, 0, count);
  const tutti::Options options{.op = adds ? tutti::Op::sum : tutti::Op::bit_xor,
                               .timeout = patience,
                               .tag = below(random, 3)};
  if (form == 0) return group.all_reduce(in, out, options);
  return form == 1 ? group.exclusive_scan(in, out, options) : group.scan(in, out, options);
}

tutti::Work Exercise::start_resizing(const tutti::Group& group, Lane& lane, Random& random) {
  const std::size_t limit = (most_words >> below(random, 12)) / static_cast<unsigned>(group.size());
  const bool gathers = below(random, 2) == 0 && !board_.on_gpu;
  const auto block = [&](int from, int to) {
    if (gathers) to = 0;
    return words_of(lane.seed, from, to, tutti::core::mix(lane.seed, from, to) % (limit + 1));
  };
  Words given;
  Words expected;
  std::vector<std::size_t> given_counts;
  std::vector<std::size_t> expected_counts;
  const auto append = [](const Words& words, Words& all, std::vector<std::size_t>& counts) {
    all.insert(all.end(), words.begin(), words.end());
    counts.push_back(words.size());
  };
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == 0 || !gathers) append(block(group.rank(), peer), given, given_counts);
    append(block(peer, group.rank()), expected, expected_counts);
  }
  lane.count_wrong = [this, expected, expected_counts](const auto& output) {
    return count_differences(expected, output) + (counts_ == expected_counts ? 0 : 1);
  };
  lane.in.write(std::as_bytes(std::span(given)));
  const tutti::Buffer in = lane.in.buffer(word_type, 0, given.size());
  const tutti::Resizable out = tutti::resizable(lane.out.buffer(word_type, 0, most_words), counts_);
  const tutti::Options options{.timeout = patience};
  return gathers ? group.all_gather(in, out, options)
                 : group.all_to_all_v(in, {given_counts}, out, options);
}

asio::awaitable<void> Exercise::step_with_other_call(tutti::Group group, Random& random) {
  Lane& lane = lanes_.front();
  check_untouched(lane);
  // It only gives the sizes to read and to seal.
  lane.operation = bench::Operation::of_floats(bench::Kind::all_reduce, 2 * most_words,
                                               group.rank(), group.size());
  lane.out.write(test::Bytes(2 * most_words, bench::poison));
  lane.seed = static_cast<unsigned>(random());
  lane.timeout = patience;
  lane.began = tutti::core::Clock::now();
  const tutti::Work work = below(random, 2) == 0 ? start_reduction(group, lane, random)
                                                 : start_resizing(group, lane, random);
  note_start(lane, work);
  const tutti::Error error = co_await finish(work);
  if (error) throw tutti::Error(error);
}

}  // namespace soak
