#include <bit>

#include "support/checks.hpp"
#include "support/network.hpp"

namespace test {
namespace {

using tutti::control::GossipMessage;

constexpr auto liveness = Network::liveness;
constexpr auto lost = GossipMessage::Type::lost;

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("a quiet job keeps few links and suspects nobody") {
    Network network(200, 1);
    network.run(5 * liveness);
    for (int rank = 0; rank < 200; ++rank) {
      CHECK(network[rank].heard.empty());
      CHECK(network[rank].links.size() <= 2 * std::bit_width(200U));
    }
  }

  TEST_CASE("news of a group is heard once, and forgotten when no rank can still have it") {
    Network network(20, 1);
    const auto tell = [&] {
      network.at(3, 0s, [&] {
        network[3].protocol->publish({GossipMessage::Type::group_left, 3, 7}, network.now());
      });
    };
    network.run(liveness);
    tell();
    network.run(3 * liveness);
    tell();
    network.run(3 * liveness);
    CHECK(network[11].heard.size() == 1);
    tell();
    network.run(liveness);
    CHECK(network[11].heard.size() == 2);
  }

  TEST_CASE("only the latest ids are kept") {
    tutti::core::RecentIds ids;
    for (std::uint64_t id = 0; id <= tutti::core::RecentIds::capacity; ++id) ids.insert(id);
    ids.insert(5);
    CHECK((!ids.contains(0) && ids.contains(1) && ids.contains(tutti::core::RecentIds::capacity)));
  }

  TEST_CASE("deaths and goodbyes reach every survivor once, and are never confused") {
    for (unsigned seed = 0; seed < 150; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const int size = 2 + static_cast<int>(random() % 30);
      Network network(size, seed);
      // With most ranks gone, the rest must find each other anew.
      const bool killing = seed % 2 == 0;
      std::vector<int> gone;
      for (int rank = 0; rank < size; ++rank) {
        if (random() % 5 == 0) continue;
        gone.push_back(rank);
        killing ? network.kill(rank) : network.leave(rank);
        network.run(std::chrono::milliseconds(random() % 3));
      }
      network.run(liveness / 2);
      for (int rank = 0; rank < size; ++rank) {
        const Network::Node& node = network[rank];
        CHECK((node.state == Network::State::gone) == std::ranges::binary_search(gone, rank));
        if (node.state == Network::State::gone) continue;
        CHECK(node.heard.size() == gone.size());
        for (const int other : gone)
          CHECK(node.told(killing ? lost : GossipMessage::Type::exited, other) == 1);
      }
    }
  }

  TEST_CASE("a goodbye that is lost on one link comes round by the others") {
    for (unsigned seed = 0; seed < 100; ++seed) {
      CAPTURE(seed);
      Network network(40, seed);
      for (const int neighbour : {2, 4, 8, 16, 32}) network.drop_frames(0, neighbour);
      network.leave(0);
      network.run(liveness / 2);
      for (int rank = 1; rank < 40; ++rank) CHECK(network[rank].told(lost, 0) == 0);
      CHECK(network[16].told(GossipMessage::Type::exited, 0) == 1);
    }
  }

  TEST_CASE("a frozen rank is named at the liveness timeout, and learns of it when it wakes") {
    Network network(12, 3);
    network[5].state = Network::State::frozen;
    network.run(liveness / 2);
    CHECK(network[0].heard.empty());
    network.run((liveness / 2) + 50ms);
    network.thaw(5);
    network.run(3 * liveness);
    for (int rank = 0; rank < 12; ++rank) {
      REQUIRE(network[rank].heard.size() == 1);
      CHECK(network[rank].told(lost, 5) == 1);
      CHECK(network[rank].heard[0].cause.code == Errc::peer_frozen);
    }
  }

  TEST_CASE("a job that is stopped and continued as a whole goes on") {
    Network network(6, 4);
    for (int rank = 0; rank < 6; ++rank) network[rank].state = Network::State::frozen;
    network.run(10 * liveness);
    for (int rank = 0; rank < 6; ++rank) network.thaw(rank);
    network.run(3 * liveness);
    for (int rank = 0; rank < 6; ++rank) CHECK(network[rank].heard.empty());
  }
}

}  // namespace test
