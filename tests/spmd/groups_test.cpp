#include <array>

#include "support/spmd.hpp"

namespace test {

TEST_SUITE("conformance") {
  TEST_CASE("the call fixes a work's place, whenever it is awaited") {
    conformance([](Rank& r) -> Task {
      const Ints value = r.ints(5, 1);
      const Ints other = r.ints(7, r.rank + 1);
      std::vector<tutti::Work> works;
      works.reserve(41);
      for (int i = 0; i < 40; ++i) {
        works.push_back(
            r.world.all_reduce(value, {.op = i % 8 == 0 ? tutti::Op::sum : tutti::Op::max}));
      }
      works.push_back(r.world.all_reduce(other));
      if (r.rank % 2 == 0) std::ranges::reverse(works);
      for (const tutti::Work& work : works) co_await work.wait();
      co_await works.front().wait();
      CHECK(value.all(r.size * r.size * r.size * r.size * r.size));
      CHECK(other.all(r.sum_of_ranks()));
      CHECK(r.log.text().empty());
    });
  }

  TEST_CASE("the three orders do not wait for each other") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints data = r.ints(3, 1);
      std::array message{r.rank};
      // Rank 0 calls these in one order and rank 1 in the other.
      tutti::Work sum;
      if (r.rank == 0) sum = r.world.all_reduce(data);
      if (r.gpu != nullptr) co_await r.world.barrier();
      tutti::Work talk = r.rank == 0 ? r.world.send(message, 1) : r.world.recv(message, 0);
      co_await talk.wait();
      if (r.rank == 1) sum = r.world.all_reduce(data);
      co_await sum.wait();
      CHECK(message[0] == 0);
      CHECK(data.all(2));
    });
  }

  TEST_CASE("a barrier waits for the last rank") {
    spmd(On::both, {2, 3, 4, 5}, [](Rank& r) -> Task {
      tutti::Work barrier;
      if (r.rank != 1) barrier = r.world.barrier();
      co_await pause(30ms);
      if (r.rank != 1) CHECK(!barrier.done());
      co_await r.meet();
      if (r.rank == 1) barrier = r.world.barrier();
      co_await barrier.wait();
    });
  }

  TEST_CASE("split orders ranks by key, nests, and leaves no_color out") {
    conformance([](Rank& r) -> Task {
      const tutti::Group half = co_await r.world.split(r.rank % 2, -r.rank, {.name = "half"});
      const int peers = (r.size + 1 - (r.rank % 2)) / 2;
      CHECK(half.size() == peers);
      CHECK(half.rank() == peers - 1 - (r.rank / 2));
      CHECK(half.world_rank(half.rank()) == r.rank);
      CHECK(half.local_rank() == r.world.local_rank());

      const Ints own = r.ints(1, r.rank);
      const Ints all = r.ints(static_cast<std::size_t>(peers), -1);
      const Ints sum = r.ints(3, r.rank + 1);
      const tutti::Work gathering = half.all_gather(own, all);
      co_await r.world.all_reduce(sum);
      co_await gathering.wait();
      for (int i = 0; const int value : all.values()) CHECK(value == half.world_rank(i++));
      CHECK(sum.all(r.sum_of_ranks()));

      const tutti::Group first = co_await half.split(half.rank() == 0 ? 7 : tutti::no_color, 0);
      CHECK(static_cast<bool>(first) == (half.rank() == 0));
      const tutti::Error error = co_await outcome(first.all_reduce(own));
      CHECK(error.code() == (first ? std::error_code() : Errc::closed));
    });
  }

  TEST_CASE("connect opens paths, and flush waits for detached works") {
    conformance([](Rank& r) -> Task {
      const std::array neighbours{r.next(), r.previous()};
      co_await r.world.connect(neighbours);
      co_await r.world.connect();
      const Ints value = r.ints(1000, 1);
      r.world.all_reduce(value).detach();
      r.world.all_reduce(value).detach();
      co_await r.world.flush();
      CHECK(value.all(r.size * r.size));
    });
  }

  TEST_CASE("an owner lives until its work has ended") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      auto value = std::make_shared<Ints>(r.ints(10, 1));
      const std::weak_ptr<Ints> watch = value;
      if (r.rank == 1) co_await r.meet();
      const tutti::Work work = r.world.all_reduce(value->part(0, 10).owned_by(value));
      value.reset();
      if (r.rank == 0) {
        CHECK(!watch.expired());
        CHECK(!work.released());
        co_await r.meet();
      }
      co_await work.wait();
      CHECK(work.released());
      const std::function<bool()> dropped = [&] { return watch.expired(); };
      const bool came = co_await comes_true(dropped);
      CHECK(came);
    });
  }

  TEST_CASE("many splits may be pending together, and then the shutdowns of their groups") {
    spmd(On::host, {2, 3}, [](Rank& r) -> Task {
      constexpr std::size_t many = 100;
      std::vector<tutti::BasicWork<tutti::Group>> splits;
      while (splits.size() < many) splits.push_back(r.world.split(0, r.rank));
      std::vector<tutti::Group> groups;
      groups.reserve(many);
      for (const auto& split : splits) groups.push_back(co_await split.wait());

      if (r.rank % 2 == 0) std::ranges::reverse(groups);
      const Ints values = r.ints(2 * many, 1);
      std::vector<tutti::BasicWork<tutti::ShutdownReport>> shutdowns;
      for (const tutti::Group& group : groups) {
        group.all_reduce(values.part(2 * shutdowns.size(), 1)).detach();
        group.all_reduce(values.part((2 * shutdowns.size()) + 1, 1)).detach();
        shutdowns.push_back(group.shutdown(10min));
      }
      for (const auto& shutdown : shutdowns) {
        const tutti::ShutdownReport report = co_await shutdown.wait();
        CHECK(report.clean());
      }
      CHECK(values.all(r.size));
    });
  }

  TEST_CASE("host groups advance in any order of calls") {
    spmd(On::host, {2, 3}, [](Rank& r) -> Task {
      const tutti::Group twin = co_await r.world.split(0, r.rank);
      const Ints a = r.ints(300000, 1);
      const Ints b = r.ints(300000, 2);
      const tutti::Work first = r.rank == 0 ? r.world.all_reduce(a) : twin.all_reduce(b);
      co_await pause(5ms * r.rank);
      const tutti::Work second = r.rank == 0 ? twin.all_reduce(b) : r.world.all_reduce(a);
      co_await first.wait();
      co_await second.wait();
      CHECK(a.all(r.size));
      CHECK(b.all(2 * r.size));
    });
  }
}

}  // namespace test
