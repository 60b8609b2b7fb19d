// What only the host backend promises: its bits, its matching and its flow control.

#include <array>
#include <cmath>
#include <random>

#include "support/spmd.hpp"

namespace test {
namespace {

/// Of such different sizes that the order of a sum shows.
float uneven(int rank, std::size_t index) {
  std::minstd_rand random((index * 64) + static_cast<std::size_t>(rank) + 1);
  random.discard(3);
  const float fraction = static_cast<float>(random() % 99991) - 50000;
  return std::ldexp(fraction, static_cast<int>(random() % 20));
}

Task check_bits(const Rank& r, tutti::Group group) {
  constexpr std::size_t length = 100;
  std::vector<float> expected(length);
  for (std::size_t i = 0; i < length; ++i) {
    for (int rank = 0; rank < r.size; ++rank) expected[i] += uneven(rank, i);
  }
  static constexpr std::array<std::array<std::size_t, 2>, 4> places{
      {{length, 0}, {3001, 77}, {300007, 13}, {300007, 250001}}};
  for (const auto& place : places) {
    std::vector<float> values(place[0], 1);
    const std::span part = std::span(values).subspan(place[1], length);
    for (std::size_t i = 0; i < length; ++i) part[i] = uneven(r.rank, i);
    co_await pause(1ms * (((static_cast<std::size_t>(r.rank) * 5) + place[1]) % 7));
    co_await group.all_reduce(values);
    CHECK(std::ranges::equal(part, expected));
  }
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("each rank chooses for itself whether its all_to_all is in place") {
    spmd(On::host, {2, 3, 5}, [](Rank& r) -> Task {
      static constexpr std::array<std::size_t, 3> blocks{1, 100000, 300001};
      const auto size = static_cast<std::size_t>(r.size);
      for (const std::size_t block : blocks) {
        const std::vector counts(size, block);
        for (int turn = 0; turn < 2; ++turn) {
          const Ints in = r.ints(block * size, r.rank);
          const Ints other = r.ints(block * size, -1);
          const Ints& out = r.rank == turn ? in : other;
          const tutti::Work work = turn == 0 ? r.world.all_to_all(in, out)
                                             : r.world.all_to_all_v(in, {counts}, out, {counts});
          co_await work.wait();
          std::vector<int> expected;
          for (int rank = 0; rank < r.size; ++rank) expected.insert(expected.end(), block, rank);
          CHECK(std::ranges::equal(out.values(), expected));
        }
      }
    });
  }

  TEST_CASE("narrow floats are summed wide and rounded once, by every algorithm") {
    spmd(On::host, {8, 9}, [](Rank& r) -> Task {
      static constexpr std::array<std::size_t, 2> counts{3, 100003};
      for (const std::size_t count : counts) {
        // In bf16, 256 + 1 is 256 and 263 is 264.
        std::vector ones(count, tutti::BFloat16(r.rank == 0 ? 256 : 1));
        std::vector large(count, tutti::Float16(r.rank % 2 == 0 ? 65504 : 65440));
        co_await r.world.all_reduce(ones);
        co_await r.world.all_reduce(large, {.op = tutti::Op::avg});
        CHECK(std::ranges::all_of(ones, [](auto x) { return static_cast<float>(x) == 264; }));
        CHECK(std::ranges::all_of(large, [](auto x) { return static_cast<float>(x) == 65472; }));
      }
    });
  }

  TEST_CASE("up to eight ranks, bits depend on neither size, offset nor arrival") {
    spmd(On::host, {2, 3, 8}, [](Rank& r) { return check_bits(r, r.world); });
  }

  TEST_CASE("on more, that holds if a rank asks for it, and all ranks always get the same bits") {
    spmd(On::host, {10}, [](Rank& r) -> Task {
      tutti::JoinOptions options = r.join_options;
      options.reproducible = r.rank == 3;
      const tutti::Group exact = co_await r.engine.join(options);
      co_await check_bits(r, exact);

      std::vector<float> values(50000);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = uneven(r.rank, i);
      co_await r.world.all_reduce(values);
      std::vector<float> roots = values;
      co_await r.world.broadcast(roots, 0);
      CHECK((values == roots));
    });
  }

  TEST_CASE("counts that lead to different algorithms are still a mismatch") {
    spmd(On::host, {2, 4, 9}, [](Rank& r) -> Task {
      const Ints values = r.ints(r.rank == 1 ? 10 : 500000, 1);
      CHECK_ERROR(co_await outcome(r.world.all_reduce(values)), Errc::mismatch, "(10 int32, sum)");
    });
  }

  TEST_CASE("thousands of tags match in reverse, posted before or after their messages") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      constexpr int tags = 10000;  // More than the window holds.
      std::vector<std::array<int, 1>> values(tags);
      for (int receiver = 0; receiver < 2; ++receiver) {
        // Rank 0 starts its part first, both times.
        if (r.rank == 1) co_await r.world.barrier();
        for (int i = 0; i < tags; ++i) {
          auto& value = values[static_cast<std::size_t>(i)];
          value[0] = i;
          if (r.rank != receiver) r.world.send(value, r.next(), {.tag = i}).detach();
          if (r.rank == receiver) r.world.recv(value, r.next(), {.tag = tags - 1 - i}).detach();
        }
        if (r.rank == 0) co_await r.world.barrier();
        co_await r.world.flush();
        if (r.rank == receiver) CHECK(std::ranges::is_sorted(values, std::greater()));
        if (r.rank == receiver) CHECK(std::ranges::adjacent_find(values) == values.end());
      }
    });
  }

  TEST_CASE("a message goes to the receive that was posted first, named or not") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::array<std::array<int, 1>, 4> values{{{0}, {1}, {2}, {3}}};
      for (std::size_t i = 0; i < values.size() && r.rank == 0; ++i) {
        values[i][0] = -1;
        r.world.recv(values[i], i % 3 == 0 ? tutti::any_peer : 1).detach();
      }
      co_await r.world.barrier();
      for (std::size_t i = 0; i < values.size() && r.rank == 1; ++i) {
        co_await r.world.send(values[i], 0);
      }
      co_await r.world.flush();
      for (int i = 0; const auto& value : values) CHECK(value[0] == i++);
    });
  }

  TEST_CASE("two ranks may fill each other's window first, and collectives still run") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      constexpr int messages = 16;
      const Ints message = r.ints(65000, r.rank);
      const Ints sum = r.ints(500000, 1);
      for (int i = 0; i < messages; ++i) co_await r.world.send(message, r.next());
      co_await r.world.all_reduce(sum);
      CHECK(sum.all(2));
      for (int i = 0; i < messages; ++i) co_await r.world.recv(message, r.next());
      CHECK(message.all(r.next()));
    });
  }

  TEST_CASE("a rank that waits in a collective takes in the eager messages that come before it") {
    spmd(On::host, {2, 3, 5}, [](Rank& r) -> Task {
      constexpr int messages = 15;  // More than a link holds.
      const Ints message = r.ints(65000, r.rank);
      for (int i = 0; i < messages && r.rank == r.size - 1; ++i)
        co_await r.world.send(message, r.previous());
      co_await r.world.barrier();
      for (int i = 0; i < messages && r.rank == r.size - 2; ++i)
        co_await r.world.recv(message, r.next());
      CHECK(message.all(r.rank == r.size - 2 ? r.next() : r.rank));
    });
  }

  TEST_CASE("very large messages keep their order, whether they are pulled or pushed") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::vector<Ints> buffers;
      buffers.reserve(6);
      for (int i = 0; i < 6; ++i) buffers.push_back(r.ints(600001, r.rank == 0 ? i : -1));
      tutti::Work last;
      for (const Ints& buffer : buffers) {
        last.detach();
        last = r.rank == 0 ? r.world.send(buffer, 1) : r.world.recv(buffer, 0);
      }
      co_await last.wait();
      for (int i = 0; const Ints& buffer : buffers) CHECK(buffer.all(i++));
    });
  }

  TEST_CASE("many groups may wait at once, and each is woken when its last rank comes") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      constexpr std::size_t count = 300;
      std::vector<tutti::Group> groups;
      groups.reserve(count);
      for (std::size_t i = 0; i < count; ++i) groups.push_back(co_await r.world.split(0, 0));
      std::vector<std::array<int, 1>> values(count, {r.rank + 1});
      std::vector<tutti::Work> works;
      // The last rank comes once the others sleep, and takes the groups in the opposite order.
      if (r.rank == 2) co_await r.world.barrier();
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t turn = r.rank == 2 ? count - 1 - i : i;
        if (r.rank == 2 && i % 50 == 0) co_await pause(5ms);
        works.push_back(groups[turn].all_reduce(values[turn]));
      }
      if (r.rank != 2) co_await r.world.barrier();
      for (const tutti::Work& work : works) co_await work.wait();
      CHECK(std::ranges::count(values, std::array{6}) == count);
    });
  }

  TEST_CASE("two ranks learn that their calls differ although a third never comes") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      const Ints values = r.ints(static_cast<std::size_t>(r.rank), 1);
      const tutti::Work work = r.rank == 0 ? r.world.failed() : r.world.all_reduce(values);
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "(2 int32, sum)");
    });
  }

  TEST_CASE("groups and messages that share links do not hold each other up") {
    spmd(On::host, {2, 3}, [](Rank& r) -> Task {
      const tutti::Group twin = co_await r.world.split(0, 0);
      for (std::size_t count = 1; count < 1000000; count *= 7) {
        const Ints a = r.ints(count, 1);
        const Ints b = r.ints(count, 2);
        const Ints out = r.ints(count, r.rank);
        const Ints in = r.ints(count, -1);
        // The ranks start the two collectives in different orders.
        const bool flip = r.rank % 2 == 1;
        const tutti::Work first = flip ? twin.all_reduce(b) : r.world.all_reduce(a);
        co_await r.world.batch().send(out, r.next()).recv(in, r.previous()).start();
        const tutti::Work second = flip ? r.world.all_reduce(a) : twin.all_reduce(b);
        co_await second.wait();
        co_await first.wait();
        CHECK((a.all(r.size) && b.all(2 * r.size) && in.all(r.previous())));
      }
    });
  }
}

TEST_SUITE("ending") {
  TEST_CASE("a buffer that its sender has taken back never arrives as a success") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const tutti::Group twin = co_await r.world.split(0, 0);
      const Ints doomed = r.ints(1000000, r.rank == 0 ? 1 : 0);
      const Ints healthy = r.ints(1000000, r.rank == 0 ? 5 : 0);
      tutti::Work lost = r.rank == 0 ? twin.send(doomed, 1) : tutti::Work();
      tutti::Work kept = r.rank == 0 ? r.world.send(healthy, 1) : tutti::Work();
      co_await r.world.barrier();
      if (r.rank == 0) {
        lost = {};
        doomed.fill(2);
      } else {
        // It may be through before rank 0 has let go.
        const tutti::Error error = co_await outcome(twin.recv(doomed, 0));
        CHECK((error.code() == Errc::abandoned || doomed.all(1)));
        kept = r.world.recv(healthy, 0);
      }
      co_await kept.wait();
      CHECK(healthy.all(5));
    });
  }
}

}  // namespace test
