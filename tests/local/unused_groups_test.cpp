// A group is freed once no rank uses it.

#include "lifecycle/engine_state.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

using Parts = std::array<tutti::Group, 2>;

Parts split_both(Cluster& cluster) {
  const auto other = cluster[1].world.split(0, 0);
  return {cluster[0].world.split(0, 0).sync(), other.sync()};
}

std::size_t open_groups(Cluster& cluster, int rank) {
  const tutti::lifecycle::EngineState& state =
      tutti::detail::Access::state_of(cluster[rank].engine);
  const tutti::core::Lock lock(state.runtime());
  return state.jobs().front()->groups().size();
}

bool only_worlds_remain(Cluster& cluster) {
  return eventually([&] { return open_groups(cluster, 0) + open_groups(cluster, 1) == 2; });
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("dropped groups are freed, with their communicators") {
    for (const bool gpu : {false, true}) {
      Cluster cluster(2, gpu);
      cluster.join();
      for (int round = 0; round < 20; ++round) split_both(cluster);
      CHECK(only_worlds_remain(cluster));
      CHECK(eventually([&] { return cluster[0].driver->multicast_groups() == (gpu ? 1 : 0); }));
      cluster.warm_up();
    }
  }

  TEST_CASE("a group lives while one rank has a handle, or only a detached work") {
    Cluster cluster(2, false);
    cluster.join();
    Parts parts = split_both(cluster);
    std::atomic<bool> arrived = false;
    int got = 0;
    std::exchange(parts[0], {}).recv(got, 1)([&](const tutti::Error& error) { arrived = !error; });
    split_both(cluster);  // Its notices follow those of the first.
    CHECK(eventually([&] { return open_groups(cluster, 0) == 2; }));
    const int given = 5;
    CHECK_OK(result(parts[1].send(given, 0)));
    CHECK(eventually([&] { return arrived.load(); }));
    CHECK(got == 5);
    split_both(cluster);
    CHECK(eventually([&] { return open_groups(cluster, 0) == 2; }));
    CHECK_OK(result(parts[1].send(given, 0)));
    parts[1] = {};
    CHECK(only_worlds_remain(cluster));
  }

  TEST_CASE("a dropped group is also freed when the other rank shuts it down or aborts it") {
    Cluster cluster(2, false);
    cluster.join();
    split_both(cluster)[1].shutdown(generous).sync();
    CHECK(only_worlds_remain(cluster));
    Parts parts = split_both(cluster);
    parts[0] = {};
    parts[1].abort("on purpose");
    CHECK(eventually([&] { return open_groups(cluster, 0) == 1; }));
    CHECK(open_groups(cluster, 1) == 2);
  }

  TEST_CASE("a graph of the program's keeps the group that it has calls of") {
    Cluster cluster(1, true);
    cluster.join();
    Gpu& gpu = *cluster[0].gpu;
    const tutti::Stream stream = gpu.make_stream();
    const Ints value = cluster[0].ints(1, 1);
    Graph graph(gpu, stream, [&] {
      cluster[0].world.split(0, 0).sync().all_reduce(value, {.on = stream}).sync();
    });
    cluster[0].world.split(0, 0).sync();
    CHECK(eventually([&] { return open_groups(cluster, 0) == 2; }));
    graph.destroy();
    CHECK(eventually([&] { return open_groups(cluster, 0) == 1; }));
  }

  TEST_CASE("a subgroup that waits for a member ends when its parent fails") {
    Cluster cluster(2, false);
    cluster.join();
    const auto waiting = cluster[0].world.subgroup({0, 1}, {.op_timeout = generous});
    cluster[1].world.abort("on purpose");
    CHECK_ERROR(result(waiting), Errc::aborted, "on purpose");
  }
}

}  // namespace test
