// The algorithms on many ranks, over a network in which no message moves before its receive.

#include <array>
#include <random>

#include "support/sanitized.hpp"
#include "support/schedule_simulation.hpp"

namespace test {
namespace {

using tutti::core::Kind;
using Words = ScheduleSimulation<std::uint32_t>;

constexpr std::array kinds{Kind::all_reduce, Kind::reduce,     Kind::reduce_scatter,
                           Kind::all_gather, Kind::broadcast,  Kind::gather,
                           Kind::scatter,    Kind::all_to_all, Kind::barrier};

bool has_blocks(Kind kind) { return kind >= Kind::all_gather && kind != Kind::barrier; }

/// Ranks are dealt to the machines in turn, so that no machine's are adjacent.
SimulatedGroup dealt(int size, int machines) {
  SimulatedGroup group{.size = size};
  for (int rank = 0; rank < size; ++rank) group.machine_of.push_back(rank % machines);
  return group;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("every algorithm is right on any number of ranks, with no buffering") {
    for (const Kind kind : std::span(kinds).first(5)) {
      for (const int size : {2, 3, 4, 7, 8, 9, 12, 16, 17, 31, 33}) {
        const int many = sanitized && size > 9 ? 7001 : 70001;
        for (const int count : {0, 1, 1000, has_blocks(kind) ? many / size : many}) {
          for (const bool reproducible : {false, true}) {
            CHECK_MESSAGE(Words({size, {}, reproducible}, {kind, count}).right(), "kind ",
                          int(kind), ", ", size, " ranks, ", count, " elements");
          }
        }
      }
    }
  }

  TEST_CASE("every call is right in one region, and in two levels on even and uneven machines") {
    constexpr std::array<std::array<int, 2>, 9> shapes{
        {{2, 1}, {3, 1}, {17, 1}, {3, 2}, {6, 2}, {10, 2}, {12, 3}, {13, 4}, {18, 9}}};
    for (const Kind kind : kinds) {
      for (const auto [size, machines] : shapes) {
        const int many = sanitized ? 70001 : 270001;
        for (const int count : {0, 1, 8, 9, 1000, has_blocks(kind) ? many / size : many}) {
          SimulatedGroup group = dealt(size, machines);
          group.is_crowded = count % 2 == 0;
          CHECK_MESSAGE(Words(group, {kind, count}).right(), "kind ", int(kind), ", ", size,
                        " ranks on ", machines, ", ", count, " elements");
        }
      }
    }
  }

  TEST_CASE("the smallest region is right too") {
    for (const Kind kind : kinds) {
      for (const int size : {2, 7}) {
        SimulatedGroup group = dealt(size, 1);
        group.region_bytes = std::size_t{64} << 10U;
        CHECK_MESSAGE(Words(group, {kind, 9001}).right(), "kind ", int(kind), ", ", size, " ranks");
      }
    }
  }

  TEST_CASE("two levels are right over several stripes, for averages and narrow floats too") {
    for (const Kind kind : std::span(kinds).first(4)) {
      const int count = (sanitized ? 70001 : 1100001) / (has_blocks(kind) ? 10 : 1);
      CHECK(ScheduleSimulation<float>(dealt(10, 2), {kind, count, tutti::Op::avg}).right());
      CHECK(ScheduleSimulation<tutti::BFloat16>(dealt(10, 2), {kind, count}).right());
    }
  }

  TEST_CASE("if some ranks' call differs, no rank succeeds, and one notices") {
    std::mt19937 random(20);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
    const auto below = [&](int limit) {
      return static_cast<int>(random() % static_cast<std::size_t>(limit));
    };
    const auto any_call = [&] {
      constexpr std::array counts{1, 2, 900, 9000};
      return SimulatedCall{kinds.at(random() % kinds.size()), counts.at(random() % counts.size())};
    };
    for (int trial = 0; trial < 400; ++trial) {
      const int size = 3 + below(10);
      const int machines = 1 + below(size - 1);
      const SimulatedCall usual = any_call();
      const SimulatedCall odd = any_call();
      if (odd.kind == usual.kind && (odd.count == usual.count || odd.kind == Kind::barrier))
        continue;
      // One rank differs, or a whole machine.
      const int stride = machines > 1 && trial % 2 == 0 ? machines : size;
      std::vector calls(static_cast<std::size_t>(size), usual);
      for (int rank = below(stride); rank < size; rank += stride)
        calls[static_cast<std::size_t>(rank)] = odd;
      const Words simulation(dealt(size, machines), calls);
      INFO("trial ", trial);
      CHECK(simulation.mismatches != 0);
      for (const auto& rank : simulation.ranks) CHECK(!rank.finished);
    }
  }

  TEST_CASE("a rank writes its data to shared memory once") {
    constexpr std::size_t bytes = std::size_t{512} << 10U;
    constexpr int count = bytes / sizeof(float);
    for (const int size : {4, 16, 64}) {
      SimulatedGroup group = dealt(size, 1);
      group.counts_writes = true;
      const std::size_t block = bytes / static_cast<std::size_t>(size);
      const auto check = [&](SimulatedCall call, std::size_t at_root, std::size_t elsewhere) {
        const ScheduleSimulation<float> simulation(group, call);
        CHECK(simulation.right());
        for (const auto& rank : simulation.ranks)
          CHECK(rank.written == (rank.rounds.rank == simulated_root ? at_root : elsewhere));
      };
      check({Kind::all_reduce, count}, bytes, bytes);
      check({Kind::broadcast, count}, bytes, 0);
      check({Kind::all_gather, count / size}, block, block);
      check({Kind::reduce_scatter, count / size}, bytes - block, bytes - block);
      check({Kind::all_to_all, count / size}, bytes - block, bytes - block);
    }
  }

  TEST_CASE("a call of up to 32 bytes waits for its peers once, and sends no message") {
    for (const Kind kind : kinds) {
      for (const int size : {4, 16, 64}) {
        for (const int count : {1, 8}) {
          const ScheduleSimulation<float> simulation(dealt(size, 1), {kind, count});
          CHECK(simulation.right());
          CHECK(std::ranges::all_of(simulation.ranks, [](const auto& rank) {
            return rank.waits == 1 && rank.peers.empty();
          }));
        }
      }
    }
  }

  TEST_CASE("what a machine sends in an all-reduce does not grow with its ranks") {
    constexpr std::size_t bytes = std::size_t{512} << 10U;
    for (const int size : {16, 64}) {
      for (const int machines : {2, 3, 4, 12}) {
        const ScheduleSimulation<float> simulation(dealt(size, machines),
                                                   {Kind::all_reduce, bytes / sizeof(float)});
        CHECK(simulation.right());
        std::vector<std::size_t> sent(static_cast<std::size_t>(machines));
        for (const auto& rank : simulation.ranks)
          sent[static_cast<std::size_t>(rank.rounds.rank % machines)] += rank.sent;
        CHECK(std::ranges::max(sent) <= (2 * bytes * (sent.size() - 1) / sent.size()) + 4096);
      }
    }
  }

  TEST_CASE("a large group uses a few links a rank") {
    for (const Kind kind :
         {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::broadcast}) {
      for (const int count : {1, 400}) {
        const Words simulation({100}, {kind, count});
        CHECK(simulation.right());
        for (const auto& rank : simulation.ranks) CHECK(rank.peers.size() <= 2 * 7);
      }
    }
  }

  TEST_CASE("a large call sends no more than it must, in bounded scratch") {
    constexpr int bytes = 9 << 20;
    for (const Kind kind : std::span(kinds).first(5)) {
      for (const int size : {2, 3, 9}) {
        if (sanitized && size != 3) continue;
        const Words simulation({size}, {kind, bytes / 4 / (has_blocks(kind) ? size : 1)});
        CHECK(simulation.right());
        const int once =
            has_blocks(kind) || kind == Kind::all_reduce ? bytes / size * (size - 1) : bytes;
        for (const auto& rank : simulation.ranks) {
          CHECK(rank.sent <=
                static_cast<std::size_t>(((kind == Kind::all_reduce ? 2 : 1) * once) + 4096));
          CHECK(rank.rounds.scratch_held() <= std::size_t{6} << 20U);
        }
      }
    }
  }
}

}  // namespace test
