// A rank that has done its part may leave at any time, and the others' calls still succeed.

#include <array>

#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::Group;

/// From one that is sent at once to one that waits for its receiver.
constexpr std::array<std::size_t, 4> message_counts{1, 5000, 100000, 1000000};

}  // namespace

TEST_SUITE("ending") {
  TEST_CASE("a batch succeeds if the receiver of its send leaves before its recv is matched") {
    spmd(On::host, {3, 4}, [](Rank& r) -> Task {
      for (const std::size_t count : message_counts) {
        const Group group = co_await r.world.split(0, 0);
        const Ints out = r.ints(count, r.rank);
        const Ints in = r.ints(count, -1);
        tutti::Work exchange;
        if (r.rank == 0) exchange = group.batch().send(out, 1).recv(in, 2).start();
        if (r.rank == 1) {
          co_await group.recv(in, 0);
          co_await group.shutdown(generous);
        }
        if (r.rank == 0) {
          std::array never{0};
          CHECK_ERROR(co_await outcome(group.recv(never, 1)), Errc::peer_left, "has left");
        }
        co_await r.meet();
        if (r.rank == 2) co_await group.send(out, 0);
        if (r.rank == 0) {
          CHECK_OK(co_await outcome_of(exchange));
          CHECK(in.all(2));
        }
        co_await r.meet();
      }
    });
  }

  TEST_CASE("a ring exchange succeeds as each rank's last call") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      for (const std::size_t count : message_counts) {
        const Group group = co_await r.world.split(0, 0);
        const Ints out = r.ints(count, r.rank);
        const Ints in = r.ints(count, -1);
        CHECK_OK(
            co_await outcome(group.batch().send(out, r.next()).recv(in, r.previous()).start()));
        const tutti::ShutdownReport report = co_await group.shutdown(generous);
        CHECK(report.clean());
        CHECK(in.all(r.previous()));
      }
    });
  }

  TEST_CASE("a send that waits for a rank that leaves without receiving it gets peer_left") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Ints out = r.ints(message_counts.back(), 1);
      tutti::Work send;
      if (r.rank == 0) send = r.world.send(out, 1);
      co_await r.meet();
      if (r.rank == 1) co_await r.world.shutdown(generous);
      if (r.rank == 0) CHECK_ERROR(co_await outcome_of(send), Errc::peer_left, "has left");
    });
  }
}

}  // namespace test
