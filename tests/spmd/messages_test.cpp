#include <array>

#include "support/spmd.hpp"

namespace test {

TEST_SUITE("conformance") {
  TEST_CASE("a batch passes messages of every size around a ring") {
    conformance([](Rank& r) -> Task {
      const tutti::Batch batch = r.world.batch();
      static constexpr std::array<std::size_t, 5> counts{0, 1, 4099, 65537, 1500007};
      for (const std::size_t count : counts) {
        const Ints out = r.ints(count, r.rank);
        const Ints in = r.ints(count, -1);
        const tutti::Work work = batch.send(out, r.next()).recv(in, r.previous()).start();
        co_await work.wait();
        CHECK(in.all(r.previous()));
        CHECK(work.received().peer == r.previous());
        CHECK(work.received().count == count);
      }
    });
  }

  TEST_CASE("messages between two ranks keep their order, whatever their sizes") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      std::vector<Ints> buffers;
      std::vector<tutti::Work> works;
      const bool sends = r.rank % 2 == 0;
      buffers.reserve(24);
      for (int i = 0; i < 24; ++i)
        buffers.push_back(r.ints(i % 5 == 0 ? 300000 : 3, sends ? i : -1));
      works.reserve(buffers.size());
      for (const Ints& buffer : buffers) {
        works.push_back(sends ? r.world.send(buffer, r.next())
                              : r.world.recv(buffer, r.previous()));
      }
      co_await works.back().wait();
      for (const tutti::Work& work : works) CHECK(work.done());
      for (int i = 0; const Ints& buffer : buffers) CHECK(buffer.all(i++));
    });
  }

  TEST_CASE("a batch mixes collectives and messages, and an empty one succeeds") {
    conformance([](Rank& r) -> Task {
      const Ints sum = r.ints(9, r.rank + 1);
      const Ints most = r.ints(70001, r.rank);
      const Ints news = r.ints(5, r.rank + 100);
      const Ints out = r.ints(3, r.rank);
      const Ints in = r.ints(3, -1);
      const tutti::Batch batch = r.world.batch();
      batch.all_reduce(sum).recv(in, r.previous()).all_reduce(most, {.op = tutti::Op::max});
      co_await batch.broadcast(news, r.size - 1).send(out, r.next()).start({.label = "mixed"});
      CHECK(sum.all(r.sum_of_ranks()));
      CHECK(most.all(r.size - 1));
      CHECK(news.all(r.size + 99));
      CHECK(in.all(r.previous()));
      co_await batch.start();
    });
  }

  TEST_CASE("host messages match by tag, in any order") {
    spmd(On::host, {1, 2, 3}, [](Rank& r) -> Task {
      const Ints first = r.ints(200000, 1);
      const Ints second = r.ints(2, 2);
      const Ints into = r.ints(200000, 0);
      const tutti::Work a = r.world.send(first, r.next(), {.tag = 1});
      const tutti::Work b = r.world.send(second, r.next(), {.tag = 2});
      const tutti::Work small = r.world.recv(into, r.previous(), {.tag = 2});
      co_await small.wait();
      CHECK(small.received().count == 2);
      CHECK(small.received().tag == 2);
      CHECK(into.values()[1] == 2);
      CHECK(into.values()[2] == 0);
      co_await r.world.recv(into, r.previous(), {.tag = 1});
      CHECK(into.all(1));
      co_await r.world.flush();
    });
  }

  TEST_CASE("any_peer takes each rank's messages once, in order") {
    spmd(On::host, {2, 5}, [](Rank& r) -> Task {
      constexpr int each = 50;
      std::array<int, 2> message{};
      std::vector<int> seen(static_cast<std::size_t>(r.size));
      for (int i = 0; i < each && r.rank != 0; ++i) {
        message = {r.rank, i};
        co_await r.world.send(message, 0, {.tag = 7});
      }
      for (int i = 0; i < each * (r.size - 1) && r.rank == 0; ++i) {
        const tutti::Work work =
            r.world.recv(message, tutti::any_peer, {.timeout = tutti::no_deadline, .tag = 7});
        co_await work.wait();
        CHECK(work.received().peer == message[0]);
        CHECK(seen.at(static_cast<std::size_t>(message[0]))++ == message[1]);
      }
    });
  }

  TEST_CASE("a sender that runs far ahead is held back, and nothing is lost") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      constexpr int messages = 400;  // 40 MB, against a window of 4.
      std::vector<Ints> buffers;
      buffers.reserve(messages);
      for (int i = 0; i < messages; ++i) buffers.push_back(r.ints(25000, r.rank == 0 ? i : -1));
      if (r.rank == 0) {
        std::vector<tutti::Work> sends;
        sends.reserve(messages);
        for (const Ints& buffer : buffers) sends.push_back(r.world.send(buffer, 1));
        co_await r.world.barrier();
        CHECK(std::ranges::count_if(sends, [](const tutti::Work& send) { return send.done(); }) <=
              42);
        co_await r.meet();
        co_await r.world.flush();
        co_return;
      }
      co_await r.world.barrier();
      co_await r.meet();
      for (int i = 0; const Ints& buffer : buffers) {
        co_await r.world.recv(buffer, 0);
        CHECK(buffer.all(i++));
      }
    });
  }
}

}  // namespace test
