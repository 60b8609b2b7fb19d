#include <array>

#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::Group;
using tutti::no_rank;

Task check_sum(const Rank& r, Group group) {
  const Ints value = r.ints(1000, 1);
  co_await group.all_reduce(value);
  CHECK(value.all(group.size()));
}

std::uint64_t of_backend(const Rank& r, const tutti::Recovery::Counts& counts) {
  return r.gpu != nullptr ? counts.device : counts.host;
}

}  // namespace

TEST_SUITE("recovery") {
  TEST_CASE("recovering a healthy group drains it, closes it, and says what was completed") {
    spmd(On::both, {1, 4}, [](Rank& r) -> Task {
      const Ints value = r.ints(1000, 1);
      const Ints copy = r.ints(1000, 0);
      co_await r.world.batch().send(value, r.next()).recv(copy, r.previous()).start();
      co_await r.world.all_reduce(copy);
      const tutti::Work pending = r.world.all_reduce(value);
      const Group next = co_await r.world.recover();
      CHECK_OK(co_await outcome_of(pending));
      CHECK(value.all(r.size));
      CHECK((next.rank() == r.rank && next.size() == r.size && next.device() == r.world.device()));
      const tutti::Recovery& recovery = next.recovery();
      CHECK(recovery.generation > r.world.recovery().generation);
      CHECK(recovery.new_ranks.at(static_cast<std::size_t>(r.rank)) == r.rank);
      CHECK((of_backend(r, recovery.completed) == 2 && pending.number() == 2));
      for (int peer = 0; const auto& counts : recovery.delivered) {
        CHECK(of_backend(r, counts) == (peer++ == r.next() ? 1U : 0U));
      }
      CHECK_ERROR(co_await outcome(r.world.barrier()), Errc::closed, "has been replaced");
      CHECK_ERROR(co_await outcome(r.world.recover()), Errc::closed, "has been replaced");
      co_await check_sum(r, next);
    });
  }

  TEST_CASE("shutting a replaced group down waits until it is freed, and spares the new one") {
    spmd(On::both, {1, 4}, [](Rank& r) -> Task {
      co_await check_sum(r, r.world);
      const Group next = co_await r.world.recover();
      const tutti::ShutdownReport report = co_await r.world.shutdown(generous);
      CHECK(report.clean());
      CHECK_MESSAGE(report.reclaimed(), report.obstacle());
      CHECK_ERROR(co_await outcome(r.world.barrier()), Errc::closed, "has been replaced");
      co_await check_sum(r, next);
    });
  }

  TEST_CASE("the survivors keep their order, and other groups carry on") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const Group reversed = co_await r.world.split(0, -r.rank);
      co_await check_sum(r, reversed);
      co_await r.meet();
      if (r.rank == 3) {
        reversed.abort("a bad disk");
        co_await reversed.shutdown(generous);
      } else {
        const Ints value = r.ints(1000, 1);
        CHECK_ERROR(co_await outcome(reversed.all_reduce(value)), Errc::aborted, "a bad disk");
        const Group next = co_await reversed.recover();
        CHECK((next.rank() == 2 - r.rank && next.world_rank(0) == 2));
        CHECK(next.recovery().new_ranks == std::vector{no_rank, 0, 1, 2});
        CHECK(next.recovery().old_ranks == std::vector{1, 2, 3});
        CHECK(of_backend(r, next.recovery().completed) == 1);
        co_await check_sum(r, next);
      }
      co_await r.world.barrier();
    });
  }

  TEST_CASE("a message of the old group never reaches the new one") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::array message{1};
      if (r.rank == 0) co_await r.world.send(message, 1);
      const Group next = co_await r.world.recover();
      CHECK(next.recovery().delivered.at(1).host == 0);
      message[0] = r.rank == 0 ? 2 : 0;
      tutti::Work talk = r.rank == 0 ? next.send(message, 1) : next.recv(message, 0);
      co_await talk.wait();
      CHECK(message[0] == 2);
    });
  }

  TEST_CASE("a rank that waits for one in recover is told to follow") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      if (r.rank == 1)
        CHECK_ERROR(co_await outcome(r.world.barrier()), Errc::aborted, "call recover too");
      const Group next = co_await r.world.recover();
      std::array message{0};
      if (r.rank == 1)
        CHECK_ERROR(co_await outcome(next.recv(message, 0)), Errc::aborted, "half its window");
      const Group last = co_await next.recover({.window = 3s});
      CHECK(last.size() == 2);
    });
  }

  TEST_CASE("a wait in a healthy group, for a rank that recovers its parent, gets the same cause") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const Group row = co_await r.world.split(r.rank / 2, 0);
      const Group column = co_await r.world.split(r.rank % 2, 0);
      co_await check_sum(r, row);
      co_await check_sum(r, column);
      co_await r.meet();
      if (r.rank == 1) co_return r.engine.abort("a bad disk");
      // Rank 2 waits for rank 0, which is stopped by its row and never comes.
      const Ints value = r.ints(1000, 1);
      const tutti::Error error = co_await outcome((r.rank == 0 ? row : column).all_reduce(value));
      CHECK_ERROR(error, Errc::aborted, "a bad disk");
      CHECK(error.recoverable());
      const Group next = co_await r.world.recover({.window = generous});
      CHECK(next.recovery().old_ranks == std::vector{0, 2, 3});
    });
  }

  TEST_CASE("so does a wait for a message in the parent, which a rank has left in good order") {
    spmd(On::both, {3}, [](Rank& r) -> Task {
      const Group pair = co_await r.world.split(r.rank / 2, 0);
      if (r.rank == 1) co_await r.engine.shutdown(generous);
      if (r.rank == 1) co_return;
      // Only the pair tells rank 0 of that, so the parent is healthy when it calls recover.
      const Ints value = r.ints(1, 1);
      tutti::Work work = r.rank == 0 ? pair.all_reduce(value) : r.world.recv(value, 0);
      CHECK_ERROR(co_await outcome(std::move(work)), Errc::peer_left, "rank 1");
      const Group next = co_await r.world.recover({.window = generous});
      CHECK(next.recovery().old_ranks == std::vector{0, 2});
    });
  }

  TEST_CASE("what has failed unseen through a rank that a recovery drops spoils no shutdown") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      const Group twin = co_await r.world.split(0, 0);
      if (r.rank == 1) co_await r.engine.shutdown(generous);
      if (r.rank == 1) co_return;
      std::array message{0};
      CHECK_ERROR(co_await outcome(twin.recv(message, 1)), Errc::peer_left, "has left");
      twin.send(message, 1).detach();
      co_await r.world.recover();
      const tutti::ShutdownReport report = co_await r.engine.shutdown(generous);
      CHECK(report.clean());
    });
  }

  TEST_CASE("a recovery leaves alone a group whose ranks only wait for each other") {
    spmd(On::host, {4}, [](Rank& r) -> Task {
      const Group pair = co_await r.world.split(r.rank / 2, 0);
      co_await r.meet();
      if (r.rank == 1) co_return r.engine.abort("a bad disk");
      co_await outcome(r.world.failed());
      if (r.rank == 3) co_await pause(1500ms);
      if (r.rank != 0) co_await check_sum(r, pair);
      const Group next = co_await r.world.recover({.window = generous});
      CHECK(next.size() == 3);
      if (r.rank != 0) co_await check_sum(r, pair);
    });
  }

  TEST_CASE("a rank that does not call within the window is evicted, and learns of it") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      const Group twin = co_await r.world.split(0, 0);
      co_await r.meet();
      if (r.rank != 0) {
        const Group next = co_await r.world.recover({.window = 2s});
        CHECK(next.recovery().old_ranks == std::vector{1, 2});
        co_await check_sum(r, next);
      }
      CHECK_ERROR(co_await outcome(twin.failed()), Errc::evicted,
                  "did not call recover within 2 s");
      if (r.rank == 0)
        CHECK_ERROR(co_await outcome(r.world.recover()), Errc::evicted, "join again");
    });
  }

  TEST_CASE("a minority gets no group, unless it lowers the minimum") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Group twin = co_await r.world.split(0, 0);
      co_await r.meet();
      if (r.rank == 0) {
        CHECK_ERROR(co_await outcome(twin.recover({.min_ranks = 3})), Errc::invalid_argument,
                    "min_ranks is 3");
        const tutti::Error error = co_await outcome(twin.recover({.window = 300ms}));
        CHECK_ERROR(error, Errc::no_quorum, "a majority is 2; nothing came from rank 1");
        CHECK(culprits(error) == std::vector{1});
        const Group alone = co_await twin.recover({.window = 1s, .min_ranks = 1});
        CHECK(alone.size() == 1);
      }
      co_await r.world.barrier();
      if (r.rank == 1) CHECK_ERROR(co_await outcome(twin.recover()), Errc::evicted, "did not call");
    });
  }

  TEST_CASE("a recover that times out leaves the group, and the rest go on without it") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      if (r.rank == 0)
        CHECK_ERROR(co_await outcome(r.world.recover({.timeout = 50ms})), Errc::timed_out, "50 ms");
      co_await r.meet();
      if (r.rank == 0) co_return;
      const Group next = co_await r.world.recover();
      CHECK(next.recovery().old_ranks == std::vector{1, 2});
    });
  }
}

}  // namespace test
