// Recovery's agreements among simulated ranks, which call them as `recover` does.

#include <cmath>
#include <numeric>
#include <set>

#include "support/recoveries.hpp"
#include "support/sanitized.hpp"

namespace test {
namespace {

using Duration = Network::Duration;

constexpr Duration window = Recoveries::window;
constexpr Duration long_enough = 12 * window;

constexpr unsigned schedules = sanitized ? 40 : 1000;

std::vector<bool> random_sides(std::mt19937& random, int size) {
  std::vector<bool> sides;
  while (std::ssize(sides) < size) sides.push_back(random() % 2 == 0);
  return sides;
}

void strike(Recoveries& job, std::mt19937& random, int size) {
  const int rank = static_cast<int>(random() % static_cast<unsigned>(size));
  Network::Node& node = job.network[rank];
  switch (random() % 7) {
    case 0:
    case 1: return job.network.kill(rank);
    case 2:
      if (node.state == Network::State::frozen) return job.network.thaw(rank);
      if (node.state == Network::State::running) node.state = Network::State::frozen;
      return;
    case 3: job[rank].dawdle = any_length(random); return;
    case 4: return job.network.at(rank, {}, [&job, rank] { job.call_recover(rank); });
    default:
      if (random() % 3 == 0) return job.network.heal();
      job.network.partition(random_sides(random, size));
  }
}

void check_growth(int size) {
  Recoveries job(size, 1, {}, window);
  const auto start = job.network.now();
  job.network.kill(0);
  job.network.run(280ms);
  CHECK(std::ssize(job.check_outcome()) == size - 1);
  std::size_t most = 0;
  for (int rank = 0; rank < size; ++rank) most = std::max(most, job.network[rank].sent);
  const auto rounds = (job.last_return - start) / 1ms;
  MESSAGE(size, " ranks: at most ", most, " messages a rank, and ", rounds, " rounds");
  CHECK(static_cast<double>(most) <= 28 * std::log2(size));
  CHECK(static_cast<double>(rounds) <= 8 * std::log2(size));
}

}  // namespace

TEST_SUITE("simulation") {
  TEST_CASE("under crashes alone, the survivors end in one group of them all") {
    for (unsigned seed = 0; seed < schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 14);
      Recoveries job(size, seed, seed % 3 == 0 ? 30ms : 2ms, window);
      std::vector<int> survivors(static_cast<std::size_t>(size));
      std::iota(survivors.begin(), survivors.end(), 0);
      for (auto deaths = 1 + (random() % static_cast<unsigned>(size - 1)); deaths != 0; --deaths) {
        // Often the leader.
        const auto victim =
            survivors.begin() + static_cast<long>(random() % 2 * (random() % survivors.size()));
        job.network.kill(*victim);
        survivors.erase(victim);
        job.network.run(Duration(random() % 40'000'000));
      }
      job.network.run(window);
      CHECK(job.check_outcome() == survivors);
      CHECK(job.disagreements == 0);
    }
  }

  TEST_CASE("in a partition the majority goes on, and the rest do not, even when it heals") {
    for (unsigned seed = 0; seed < schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 11);
      Recoveries job(size, seed, 3ms, window);
      std::array<std::vector<int>, 2> sides;
      const std::vector<bool> side_of = random_sides(random, size);
      for (int rank = 0; const bool side : side_of) sides.at(side ? 1 : 0).push_back(rank++);
      job.network.one_machine = false;
      job.network.partition(side_of, seed % 2 == 0 ? Network::Path::drops : Network::Path::resets);
      std::ranges::sort(sides, {}, &std::vector<int>::size);
      if (sides[0].size() == sides[1].size()) sides[1].clear();
      job.network.run(4 * window);
      CHECK(job.check_outcome() == sides[1]);
      job.network.heal();
      job.network.run(window);
      CHECK(job.check_outcome() == sides[1]);
      CHECK(job.disagreements == 0);
    }
  }

  TEST_CASE("no mix of crashes, freezes, partitions and late calls gives two groups or a hang") {
    unsigned carried_on = 0;
    for (unsigned seed = 0; seed < 2 * schedules; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 9);
      Recoveries job(size, seed, seed % 3 == 0 ? 30ms : 2ms, seed % 4 == 0 ? 100ms : window);
      if (seed % 5 < 2) job.add_replacement();
      for (auto strikes = 1 + (random() % 8); strikes != 0; --strikes) {
        strike(job, random, size);
        job.network.run(any_length(random));
      }
      job.network.run(long_enough);
      if (!job.check_outcome().empty()) ++carried_on;
      CHECK(job.disagreements == 0);
    }
    MESSAGE("a group went on in ", carried_on, " of ", 2 * schedules, " schedules");
    CHECK(carried_on > schedules);
  }

  TEST_CASE("a machine that was paused and cut off does not take its reset links for deaths") {
    for (const int size : {3, 5, 12}) {
      for (const bool most_have_died : {false, true}) {
        Recoveries job(size, 1, 3ms, window);
        job.network.set_paths([](int from, int to) {
          return from == 0 || to == 0 ? Network::Path::drops : Network::Path::open;
        });
        job.network[0].state = Network::State::frozen;
        job.network.run(window);
        for (int rank = 2; most_have_died && rank < size; ++rank) job.network.kill(rank);
        job.network.run(window);
        job.network.heal();
        job.network.thaw(0);
        job.network.run(long_enough);
        CHECK(job[0].phase == Recoveries::Phase::evicted);
        CHECK(std::ssize(job.check_outcome()) == (most_have_died ? 1 : size - 1));
      }
    }
  }

  TEST_CASE("a minimum of half the ranks lets both sides of a partition go on") {
    Recoveries job(4, 1, 3ms, window);
    job.min_ranks = 2;
    job.network.partition({false, false, true, true});
    job.network.run(4 * window);
    CHECK(job.disagreements != 0);
    CHECK(job[0].group.members.ranks() == std::vector{0, 1});
    CHECK(job[3].group.members.ranks() == std::vector{2, 3});
  }

  TEST_CASE("a rank's messages, and the rounds, grow as the logarithm of the job") {
    for (int size = 10; size <= (sanitized ? 100 : 1000); size *= 10) check_growth(size);
  }
}

TEST_SUITE("simulation-large") {
  TEST_CASE("a rank's messages, and the rounds, are still few with 10,000 ranks") {
    check_growth(10000);
  }
}

}  // namespace test
