#include <unistd.h>

#include <filesystem>

#include "support/caller.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

void replace_engine(Cluster::Member& member) {
  member.engine.shutdown(generous).sync();
  member.engine = tutti::detail::Access::make_engine({}, {.log = *member.log}, member.driver);
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("a replacement joins at the next recover, with a world rank of its own") {
    for (const bool gpu : {false, true}) {
      Cluster cluster(3, gpu);
      cluster.join();
      cluster.warm_up();
      replace_engine(cluster[1]);
      CHECK_ERROR(result(cluster.start_join(1, 3s)), Errc::timed_out,
                  "when its ranks call recover");
      REQUIRE(eventually([&] {
        return cluster[0].world.replacements_waiting() + cluster[2].world.replacements_waiting() ==
               0;
      }));

      const auto arrival = cluster[2].world.replacement_arrived();
      CHECK(!arrival.done());
      const auto join = cluster.start_join(1);
      REQUIRE(eventually([&] { return arrival.done(); }));
      CHECK_OK(result(arrival));
      CHECK(cluster[2].world.replacements_waiting() == 1);
      CHECK(cluster[2].world.replacement_arrived().done());
      const auto first = cluster[0].world.recover();
      cluster[2].world = cluster[2].world.recover().sync();
      cluster[0].world = first.sync();
      cluster[1].world = join.sync();
      for (int member = 0; member < 3; ++member) {
        const tutti::Group& world = cluster[member].world;
        CHECK(world.recovery().new_ranks == std::vector{0, tutti::no_rank, 1});
        CHECK(world.recovery().old_ranks == std::vector{0, 2, tutti::no_rank});
        CHECK((gpu ? world.recovery().completed.device : world.recovery().completed.host) == 1);
        CHECK((world.world_rank(2) == 3 && world.replacements_waiting() == 0));
      }
      cluster.warm_up();
    }
  }

  TEST_CASE("a wait for a replacement ends with its group, and is refused where none can come") {
    Cluster cluster(1, false);
    cluster.join();
    const tutti::Group& world = cluster[0].world;
    CHECK_ERROR(result(world.split(0, 0).sync().replacement_arrived()), Errc::invalid_argument,
                "only a group from join");
    const auto arrival = world.replacement_arrived();
    world.shutdown(generous).sync();
    CHECK_ERROR(result(arrival), Errc::closed, "shut down");
  }

  TEST_CASE(
      "a rank whose GPU fails in a recovery leaves it, and one that only loses a peer stays") {
    using Outcome = tutti::nccl::Status::Outcome;
    for (const Outcome outcome : {Outcome::failed, Outcome::remote}) {
      Cluster cluster(2, true);
      cluster.join();
      cluster[1].driver->fail("init", outcome);
      const auto healthy = cluster[0].world.recover();
      CHECK_ERROR(result(cluster[1].world.recover()), Errc::device_error, "init");
      // It tries again, for as long as it makes sense, since the fault seems to be another's.
      CHECK(cluster[1].driver->calls("init") == (outcome == Outcome::failed ? 2 : 4));
      if (outcome == Outcome::failed) CHECK(healthy.sync().size() == 1);
    }
  }

  TEST_CASE("a job holds no more descriptors after many replacements") {
    const auto descriptors = [] {
      return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
    };
    Cluster cluster(2, false);
    cluster.join();
    const auto before = descriptors();
    for (int round = 0; round < 12; ++round) {
      replace_engine(cluster[1]);
      const auto join = cluster.start_join(1);
      REQUIRE(eventually([&] { return cluster[0].world.replacements_waiting() == 1; }));
      cluster[0].world = cluster[0].world.recover().sync();
      cluster[1].world = join.sync();
    }
    CHECK(eventually([&] { return descriptors() <= before + 4; }));
  }

  TEST_CASE("a process that claims the place of a running rank is told so, and harms nothing") {
    Cluster cluster(2, false);
    cluster.join();
    // In another process, since a second join of a rank's own is a new job.
    const Caller stranger(cluster.port().endpoint());
    REQUIRE(stranger.open().refusal.empty());
    using tutti::control::StoreMessage;
    stranger.send(
        StoreMessage{.type = StoreMessage::Type::register_rank,
                     .peer_table = {.peers = {{.rank = 1, .launch_rank = 1, .size = 2}}}});
    StoreMessage answer{StoreMessage::Type::waiting};
    while (answer.type == StoreMessage::Type::waiting) answer = stranger.receive<StoreMessage>();
    CHECK_HAS(answer.cause.text, tutti::core::format("pid {}) is alive", ::getpid()));
    cluster.warm_up();
    const auto first = cluster[0].world.recover();
    CHECK(cluster[1].world.recover().sync().size() == 2);
    first.sync();
  }

  TEST_CASE("a second join in a running rank's own process is not admitted") {
    Cluster cluster(2, false);
    cluster.join();
    tutti::Engine second(tutti::own_thread);
    const auto join =
        second.join({.rank = 1, .size = 2, .address = cluster.port().address(), .timeout = 500ms});
    std::this_thread::sleep_for(100ms);
    const auto first = cluster[0].world.recover();
    CHECK(cluster[1].world.recover().sync().size() == 2);
    first.sync();
    CHECK_ERROR(result(join), Errc::timed_out, "rank 0");
  }
}

}  // namespace test
