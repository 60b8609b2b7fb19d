// A call that is refused changes the meaning of no other, and no failure goes unseen.

#include <array>

#include "support/spmd.hpp"

namespace test {
namespace {

constexpr std::size_t past_the_limit = tutti::EngineOptions{}.max_pending + 100;

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("a collective that one rank refuses fails the others at once, with its reason") {
    spmd(On::both, {2, 3}, [](Rank& r) -> Task {
      const Ints in = r.ints(2, 1);
      const Ints out = r.ints((2 * static_cast<std::size_t>(r.size)) - (r.rank == 0 ? 1 : 0), 0);
      const tutti::Error own = co_await outcome(r.world.gather(in, out, 0));
      if (r.rank == 0) CHECK_ERROR(own, Errc::invalid_argument, "`out` has");
      // Only to send its block may have been enough for a rank.
      const tutti::Error error = co_await outcome(r.world.failed());
      CHECK_ERROR(error, Errc::mismatch, "refused gather #1 on 'world': `out` has");
      CHECK(culprits(error) == std::vector{0});
      CHECK(!error.recoverable());
    });
  }

  TEST_CASE("a rank that goes on after a refusal does not shift its collectives") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Ints a = r.ints(4, 1);
      if (r.rank == 0) {
        CHECK_ERROR(co_await outcome(r.world.all_reduce(a, a.part(0, 3))), Errc::invalid_argument,
                    "give them the same size");
      }
      CHECK_ERROR(co_await outcome(r.world.all_reduce(a)), Errc::mismatch, "refused all_reduce #1");
    });
  }

  TEST_CASE("no message overtakes a refused one until the program has seen the refusal") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::array message{r.rank == 0 ? 7 : 0};
      if (r.rank == 1) {
        co_await r.world.recv(message, 0);
        CHECK(message[0] == 9);
        co_return;
      }
      const tutti::Work refused = r.world.send(message, 1, {.timeout = -1s});
      CHECK_ERROR(co_await outcome(r.world.send(message, 1)), Errc::invalid_argument,
                  "would take the place of a message that was refused");
      CHECK_ERROR(co_await outcome_of(refused), Errc::invalid_argument, "timeout is -1 s");
      message[0] = 9;
      co_await r.world.send(message, 1);
    });
  }
}

TEST_SUITE("ending") {
  TEST_CASE("detached sends past max_pending fail the group, and the shutdown is not clean") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Ints message = r.ints(100000, 1);
      for (std::size_t sent = 0; r.rank == 0 && sent < past_the_limit; ++sent)
        r.world.send(message, 1).detach();
      if (r.rank == 0) {
        const tutti::ShutdownReport report = co_await r.engine.shutdown(generous);
        REQUIRE(!report.clean());
        CHECK_ERROR(report.cut_off().front(), Errc::queue_full, "max_pending");
      } else {
        CHECK_ERROR(co_await outcome(r.world.failed()), Errc::queue_full, "did not await");
      }
    });
  }

  TEST_CASE("detached receives past max_pending fail at once too") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::vector<int> slots(past_the_limit);
      for (int& slot : slots) {
        if (r.rank == 0) r.world.recv(std::span(&slot, 1), 1).detach();
      }
      if (r.rank == 0) CHECK_ERROR(r.world.error(), Errc::queue_full, "max_pending");
      const tutti::Error error = co_await outcome(r.world.failed());
      CHECK_ERROR(error, Errc::queue_full, "did not await");
      CHECK(error.recoverable() == (r.rank == 1));
    });
  }

  TEST_CASE("a failure makes the shutdown unclean only if nobody has seen it") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      tutti::Work lost;
      if (r.rank == 0) lost = r.world.all_reduce(value, {.label = "lost"});
      co_await r.meet();
      if (r.rank == 1) {
        r.world.abort("a bad disk");
        CHECK_ERROR(co_await outcome(r.world.all_reduce(value)), Errc::aborted, "a bad disk");
      } else {
        co_await until_released(lost);
      }
      const tutti::ShutdownReport report = co_await r.engine.shutdown(generous);
      REQUIRE(report.clean() == (r.rank == 1));
      if (r.rank == 0) CHECK_ERROR(report.cut_off().front(), Errc::aborted, "[lost]");
    });
  }

  TEST_CASE("a detached work that failed long before the shutdown is reported by it") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      r.world.broadcast(r.ints(1, 0), 3).detach();
      co_await r.world.barrier();
      const tutti::ShutdownReport report = co_await r.world.shutdown(generous);
      REQUIRE(!report.clean());
      CHECK_ERROR(report.cut_off().front(), Errc::invalid_argument, "root 3");
    });
  }

  TEST_CASE("a batch that is dropped with no start is logged") {
    spmd(On::host, {1}, [](Rank& r) -> Task {
      const Ints value = r.ints(1, 0);
      {
        const tutti::Batch batch = r.world.batch();
        batch.all_reduce(value);
        co_await batch.start();
      }
      CHECK(r.log.text().empty());
      std::ignore = r.world.batch().all_reduce(value);
      CHECK_HAS(r.log.text(), "refusals_test.cpp");
      CHECK_HAS(r.log.text(), "was dropped with no start()");
    });
  }

  TEST_CASE("what a group's report has told the program does not spoil the engine's") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const bool reads_it = r.rank == 0;
      r.world.send(r.ints(1, 0), 3).detach();
      const tutti::ShutdownReport of_group = co_await r.world.shutdown(generous);
      if (reads_it) CHECK(!of_group.clean());
      const tutti::ShutdownReport of_engine = co_await r.engine.shutdown(generous);
      CHECK(of_engine.clean() == reads_it);
    });
  }
}

}  // namespace test
