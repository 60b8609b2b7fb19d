// What only the fake seam can show of symmetric memory.

#include "support/cluster.hpp"

namespace test {
namespace {

using Pair = std::array<tutti::Buffer, 2>;

std::array<tutti::BasicWork<tutti::Buffer>, 2> start_allocations(Cluster& cluster) {
  return {cluster[0].world.allocate_symmetric(8, tutti::DataType::float32),
          cluster[1].world.allocate_symmetric(8, tutti::DataType::float32)};
}

Pair allocate_pair(Cluster& cluster) {
  const auto works = start_allocations(cluster);
  return {works[0].sync(), works[1].sync()};
}

void sum_pair(Cluster& cluster, const Pair& pair) {
  const tutti::Work first = cluster[0].world.all_reduce(pair[0]);
  CHECK_OK(result(cluster[1].world.all_reduce(pair[1])));
  CHECK_OK(result(first));
}

bool expires(tutti::Buffer& buffer) {
  const std::weak_ptr owner = std::exchange(buffer, {}).owner();
  return eventually([&] { return owner.expired(); });
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("a window is freed at the first allocation after all ranks have dropped it") {
    Cluster cluster(2, true);
    cluster.join();
    Pair first = allocate_pair(cluster);
    const Pair second = allocate_pair(cluster);
    CHECK(expires(first[0]));
    const Pair third = allocate_pair(cluster);
    CHECK(cluster[0].driver->calls("deregister_window") == 0);
    CHECK(expires(first[1]));
    const Pair fourth = allocate_pair(cluster);
    for (const int rank : {0, 1}) {
      CHECK(cluster[rank].driver->calls("deregister_window") == 1);
      CHECK(eventually([&] { return cluster[rank].driver->calls("free_shareable") == 1; }));
    }
  }

  TEST_CASE("if one rank is out of memory, all name it and none adds a window") {
    Cluster cluster(2, true);
    cluster.join();
    cluster[1].driver->fail("allocate_shareable");
    for (const auto& work : start_allocations(cluster)) {
      CHECK_ERROR(result(work), Errc::device_error, "cannot get 32 bytes");
      CHECK(culprits(result(work)) == std::vector{1});
    }
    CHECK(cluster[0].driver->calls("register_window") == 0);
    cluster.warm_up();
  }

  TEST_CASE("without windows that can be aborted, symmetric memory is plain") {
    for (const auto windows : {FakeDriver::Windows::unsupported, FakeDriver::Windows::too_old}) {
      Cluster cluster(2, true);
      cluster[0].driver->windows = cluster[1].driver->windows = windows;
      cluster.join();
      const Pair pair = allocate_pair(cluster);
      sum_pair(cluster, {pair[0].part(0, 4), pair[1].part(4, 4)});
      CHECK(cluster[0].driver->calls("register_window") ==
            (windows == FakeDriver::Windows::too_old ? 0 : 1));
    }
  }

  TEST_CASE("a sum on symmetric memory is launched by its caller, from the second on") {
    Cluster cluster(2, true);
    cluster.join();
    const Pair pair = allocate_pair(cluster);
    sum_pair(cluster, pair);
    CHECK(cluster[0].driver->last_launcher() != std::this_thread::get_id());
    sum_pair(cluster, pair);
    CHECK(cluster[0].driver->last_launcher() == std::this_thread::get_id());
  }

  TEST_CASE("a recovery fails if it cannot make symmetric memory safe") {
    Cluster cluster(2, true);
    cluster.join();
    const Pair pair = allocate_pair(cluster);
    cluster[0].driver->fail("move_to_new_pages");
    for (const int rank : {0, 1}) cluster[rank].world.abort("on purpose");
    const auto other = cluster[1].world.recover();
    CHECK_ERROR(result(cluster[0].world.recover()), Errc::device_error, "move_to_new_pages");
    std::ignore = result(other);
  }
}

}  // namespace test
