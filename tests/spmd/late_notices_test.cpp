// Two ranks in one process, so that their kernels run at the same time. They are on the fake, or
// with TUTTI_TEST_BACKEND set, on the real GPU. TUTTI_TEST_ABORTS says how many trials to make.

#include <future>
#include <random>
#include <thread>

#include "lifecycle/engine_state.hpp"
#include "support/cluster.hpp"
#include "support/variable.hpp"

namespace test {
namespace {

/// Runs `wait` on a thread that notices pass through.
void hold_up(tutti::Engine& engine, bool control_thread, std::function<void()> wait) {
  const tutti::lifecycle::EngineState& state = tutti::detail::Access::state_of(engine);
  const tutti::core::Lock lock(state.runtime());
  (control_thread ? state.control() : state.events())->post(std::move(wait));
}

/// `depth` buffers of `count` floats on each of two ranks, in turn.
std::vector<tutti::Buffer> make_ones(Cluster& cluster, std::size_t depth, std::size_t count,
                                     bool symmetric) {
  const std::vector ones(depth * count, 1.0F);
  const std::size_t bytes = ones.size() * sizeof(float);
  const auto allocate = [&](int rank) {
    return cluster[rank].world.allocate_symmetric(symmetric ? ones.size() : 0,
                                                  tutti::DataType::float32);
  };
  const std::array allocations{allocate(0), allocate(1)};
  std::vector<tutti::Buffer> buffers(2 * depth);
  for (const std::size_t rank : {0U, 1U}) {
    Gpu& gpu = *cluster[static_cast<int>(rank)].gpu;
    tutti::Buffer whole = allocations.at(rank).sync();
    if (!symmetric)
      whole = tutti::device_span(static_cast<float*>(gpu.allocate(bytes)), ones.size());
    gpu.copy(whole.data(), ones.data(), bytes);
    for (std::size_t i = 0; i < depth; ++i) buffers[(2 * i) + rank] = whole.part(i * count, count);
  }
  return buffers;
}

/// Rank 0 aborts while rank 1's kernel waits for its own, which a stream holds back.
void abort_at_random(std::mt19937& random) {
  constexpr std::size_t depth = 6;
  const auto up_to = [&](std::chrono::microseconds most) {
    return most * (random() % 1000) / 1000;
  };
  Cluster cluster(2, true);
  if (!variable("TUTTI_TEST_BACKEND").empty()) cluster.use_real_gpu();
  cluster.join();
  const std::size_t count = std::size_t{1} << (random() % 17);
  const std::array streams{cluster[0].gpu->make_stream(), cluster[1].gpu->make_stream()};
  const std::vector<tutti::Buffer> sums = make_ones(cluster, depth, count, random() % 2 == 0);

  std::vector<tutti::Work> works;
  std::function<void()> release;
  for (const std::size_t held = 1 + (random() % (depth - 1)); works.size() < sums.size();) {
    if (works.size() == 2 * held) release = cluster[0].gpu->hold(streams[0]);
    for (const int rank : {0, 1}) {
      const tutti::Buffer& sum = sums[works.size()];
      works.push_back(cluster[rank].world.all_reduce(
          sum, {.after = streams.at(static_cast<std::size_t>(rank))}));
    }
    if (works.size() == 2) CHECK_OK(result(works.front()));  // It connects.
  }
  std::this_thread::sleep_for(up_to(2ms));
  const auto delay = up_to(500ms);
  const auto where = random() % 4;
  hold_up(cluster[where < 2 ? 1 : 0].engine, where != 1,
          [delay] { std::this_thread::sleep_for(delay); });
  cluster[0].world.abort("on purpose");
  std::this_thread::sleep_for(up_to(2 * delay));
  release();

  for (std::size_t i = 0; i < works.size(); ++i) {
    CAPTURE(i);
    const tutti::Error error = result(works[i]);
    std::vector<float> values(count);
    cluster[static_cast<int>(i % 2)].gpu->copy(values.data(), sums[i].data(),
                                               count * sizeof(float));
    CHECK((error ? error.code() == Errc::aborted : values == std::vector(count, 2.0F)));
    CHECK(eventually([&] { return works[i].released(); }));
  }
}

}  // namespace

TEST_SUITE("aborts") {
  TEST_CASE("no work succeeds over an aborted kernel's output, however late the notice is") {
    const std::string asked = variable("TUTTI_TEST_ABORTS");
    for (unsigned trial = 0; trial < (asked.empty() ? 16 : std::stoul(asked)); ++trial) {
      const unsigned seed = doctest::getContextOptions()->rand_seed + trial;
      CAPTURE(seed);
      std::mt19937 random(seed);
      abort_at_random(random);
    }
  }

  TEST_CASE("a work ends by its deadline while a silent peer's lease holds its kernel") {
    // The wait for that lease is no call that is stuck, or the process would end here.
    Cluster cluster(2, true, {.exit_when_stuck = 2s});
    cluster.join();
    cluster.warm_up();
    std::promise<void> thaw;
    hold_up(cluster[1].engine, true, [until = thaw.get_future().share()] { until.wait(); });
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Work work = cluster[0].world.all_reduce(value, {.timeout = 20ms});
    const tutti::Error error = result(work);
    CHECK((error.code() == Errc::timed_out && !error.buffers_released()));
    CHECK(eventually([&] { return work.released(); }));
    thaw.set_value();
  }
}

}  // namespace test
