// Simulated networks that half fail: who is lost, and who goes on.

#include <algorithm>
#include <numeric>

#include "support/recoveries.hpp"
#include "support/sanitized.hpp"

namespace test {
namespace {

using Path = Network::Path;
using Ranks = std::vector<int>;

constexpr auto timeout = Network::liveness;

Ranks all_but(int size, const Ranks& missing) {
  Ranks ranks(static_cast<std::size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  std::erase_if(ranks, [&](int rank) { return std::ranges::count(missing, rank) != 0; });
  return ranks;
}

/// One fault of the network, and the ranks that it may cost.
struct NetworkFault {
  std::function<Path(int, int)> paths;
  Ranks victims;
};

NetworkFault draw_fault(std::mt19937& random, int size) {
  const auto any_rank = [&] { return static_cast<int>(random() % static_cast<unsigned>(size)); };
  const Path how = std::array{Path::drops, Path::drops_large, Path::resets}.at(random() % 3);
  const bool inward = random() % 3 != 0;
  const bool outward = !inward || random() % 2 == 0;
  const int victim = any_rank();
  const int other = (victim + 1 + (any_rank() % (size - 1))) % size;
  std::vector<bool> cut(static_cast<std::size_t>(size));
  cut[static_cast<std::size_t>(victim)] = true;
  int spared = -1;
  switch (random() % 4) {
    case 0:
      return {[=](int from, int to) {
                const bool hit = (inward && from == other && to == victim) ||
                                 (outward && from == victim && to == other);
                return hit ? how : Path::open;
              },
              {}};
    case 1: spared = other; break;
    case 2:
      // Less than half, side by side or anywhere.
      for (int more = any_rank() % std::max((size - 3) / 2, 1), step = 1; more != 0; --more)
        cut[static_cast<std::size_t>(inward ? (victim + step++) % size : any_rank())] = true;
      break;
    default: break;
  }
  NetworkFault fault{[=](int from, int to) {
                       const bool from_cut = cut[static_cast<std::size_t>(from)];
                       const bool hit = from_cut != cut[static_cast<std::size_t>(to)] &&
                                        from != spared && to != spared;
                       return hit && (from_cut ? outward : inward) ? how : Path::open;
                     },
                     {}};
  for (int rank = 0; rank < size; ++rank) {
    if (cut[static_cast<std::size_t>(rank)]) fault.victims.push_back(rank);
  }
  return fault;
}

/// A fault that may heal at any time, with crashes before and during it. As long as the others are
/// a majority, all of them go on in one group.
void check_fault_with_crashes(unsigned seed, int size) {
  CAPTURE(seed);
  CAPTURE(size);
  std::mt19937 random(seed);
  Recoveries job(size, seed, seed % 4 == 0 ? 10ms : 1ms, 5 * timeout);
  job.network.one_machine = false;
  NetworkFault fault = draw_fault(random, size);
  const auto crash = [&] {
    const int rank = static_cast<int>(random() % static_cast<unsigned>(size));
    // One more may be lost to a link that is down, so it takes a majority and one to spare.
    if (random() % 2 == 0 || 2 * (std::ssize(fault.victims) + 2) >= size) return;
    job.network.kill(rank);
    fault.victims.push_back(rank);
  };
  crash();
  job.network.run(any_length(random) % timeout);
  job.network.set_paths(fault.paths);
  job.network.run(any_length(random) % timeout);
  crash();
  job.network.run(timeout * (random() % 200) / 100);
  if (random() % 3 != 0) job.network.heal();
  job.network.run(7 * timeout);
  const Ranks working = job.check_outcome();
  CHECK(std::ranges::includes(working, all_but(size, fault.victims)));
  CHECK(job.disagreements == 0);
}

}  // namespace

TEST_SUITE("simulation") {
  TEST_CASE("a rank that is cut off for most of the liveness timeout costs no other its place") {
    for (unsigned seed = 0; seed < 60; ++seed) {
      CAPTURE(seed);
      Recoveries job(5, seed, 2ms);
      job.network.run(timeout * (seed % 7) / 35);
      job.network.partition({false, false, true, false, false});
      job.network.run(timeout * (50 + (2 * seed)) / 100);
      job.network.heal();
      job.network.run(5 * timeout);
      CHECK(std::ranges::includes(job.check_outcome(), all_but(5, {2})));
    }
  }

  TEST_CASE("a rank that hears only one other goes, unless that makes a majority") {
    for (const int size : {3, 4, 5, 6, 8, 16, 100}) {
      for (const Path how : {Path::drops, Path::drops_large, Path::resets}) {
        CAPTURE(size);
        Recoveries job(size, 1, 2ms);
        job.network.set_paths(
            [=](int from, int to) { return to == 2 && from != 1 ? how : Path::open; });
        job.network.run(6 * timeout);
        CHECK(job.check_outcome() == all_but(size, size == 3 ? Ranks{} : Ranks{2}));
      }
    }
  }

  TEST_CASE("a rank with no free descriptor accuses nobody, while another is killed") {
    for (const int size : {2, 5, 16}) {
      for (unsigned seed = 0; seed < 20; ++seed) {
        Recoveries job(size, seed, 2ms);
        job.network[0].out_of_descriptors = true;
        job.network.kill(1);
        job.network.run(1s);
        job.network[0].out_of_descriptors = false;
        job.network.run(timeout);
        CHECK(job.check_outcome() == all_but(size, {1}));
      }
    }
  }

  TEST_CASE("links that are reset once are opened again, and nobody is lost") {
    for (const int size : {2, 5}) {
      Recoveries job(size, 1, 2ms);
      for (int again = 0; again < 20; ++again) {
        job.network.reset_links(0, 1);
        job.network.run(timeout / 3);
      }
      CHECK(job.check_outcome() == all_but(size, {}));
      CHECK(job.network[0].heard.empty());
      CHECK(std::ssize(job.network[0].protocol->membership.monitor().links()) <= 2 * (size - 1));
    }
  }

  TEST_CASE("on two machines, either rank survives the other's crash, but not a firewall") {
    for (unsigned seed = 0; seed < 20; ++seed) {
      Recoveries job(2, seed, 2ms);
      job.network.one_machine = false;
      const bool crashes = seed % 2 == 0;
      crashes ? job.network.kill(0) : job.network.partition({false, true}, Path::resets);
      job.network.run(6 * timeout);
      CHECK(job.check_outcome() == (crashes ? Ranks{1} : Ranks{}));
    }
  }

  TEST_CASE("with any fault of the network and crashes, all healthy ranks go on in one group") {
    for (unsigned seed = 0; seed < (sanitized ? 30 : 1000); ++seed)
      check_fault_with_crashes(seed, 3 + static_cast<int>(seed % 30));
    for (unsigned seed = 0; seed < (sanitized ? 0 : 6); ++seed) check_fault_with_crashes(seed, 200);
  }

  TEST_CASE("no sequence of network faults, freezes and crashes gives two groups") {
    for (unsigned seed = 0; seed < (sanitized ? 30 : 1500); ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 9);
      Recoveries job(size, seed, 2ms, seed % 4 == 0 ? 100ms : Recoveries::window);
      job.network.one_machine = false;
      for (auto strikes = 2 + (random() % 8); strikes != 0; --strikes) {
        const int rank = static_cast<int>(random() % static_cast<unsigned>(size));
        Network::Node& node = job.network[rank];
        const auto strike = random() % 8;
        if (strike < 2) job.network.kill(rank);
        if (strike == 2 && node.state == Network::State::running)
          node.state = Network::State::frozen;
        if (strike == 3 && node.state == Network::State::frozen) job.network.thaw(rank);
        if (strike == 4) job.network.set_paths(draw_fault(random, size).paths);
        // Each link for itself.
        if (strike > 4) {
          job.network.set_paths([salt = random(), odds = 2 + (random() % 8)](int from, int to) {
            const auto draw = tutti::core::mix(salt, from, to) % (3 * odds);
            return draw < 3 ? static_cast<Path>(1 + draw) : Path::open;
          });
        }
        job.network.run(any_length(random));
      }
      job.network.heal();
      job.network.run(10 * timeout);
      job.check_outcome();
      CHECK(job.disagreements == 0);
    }
  }

  TEST_CASE("to lose a silent rank, a rank's messages grow as the logarithm of the job") {
    for (int size = 10; size <= (sanitized ? 100 : 1000); size *= 10) {
      Recoveries job(size, 1, {});
      job.network[3].state = Network::State::frozen;
      job.network.run(timeout + 500ms);
      CHECK(job.check_outcome() == all_but(size, {3}));
      std::size_t most = 0;
      for (int rank = 0; rank < size; ++rank) most = std::max(most, job.network[rank].sent);
      MESSAGE(size, " ranks, one frozen: at most ", most, " messages a rank");
      CHECK(static_cast<double>(most) <= 40 * std::log2(size));
    }
  }
}

TEST_SUITE("simulation-large") {
  TEST_CASE("with network faults and crashes among 1,000 ranks, all healthy ones go on") {
    for (unsigned seed = 0; seed < 24; ++seed) check_fault_with_crashes(seed, 1000);
  }
}

}  // namespace test
