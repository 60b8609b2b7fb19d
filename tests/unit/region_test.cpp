// A region's memory, its wake-ups, and the choice of stores.

#include "host/region/region.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <deque>

#include "host/reduce/copy.hpp"
#include "host/region/store_selector.hpp"
#include "os/net/local_socket.hpp"
#include "os/net/socket.hpp"
#include "os/shared_memory.hpp"
#include "support/checks.hpp"
#include "support/clocks.hpp"

namespace test {
namespace {

using tutti::host::Region;

/// Each rank's doorbell is its rank.
struct SharedRegion {
  explicit SharedRegion(int size)
      : memory(reserve_shared_memory(Region::ample_bytes(size), tutti::os::Pages::on_demand), 1,
               Region::max_bytes, tutti::os::Pages::on_demand) {
    REQUIRE(Region::create(memory.bytes(), size, 7, false));
    for (int rank = 0; rank < size; ++rank) ranks.emplace_back(memory.bytes(), rank, size, rank);
  }

  /// Returns the ranks that it wakes.
  std::vector<std::uint64_t> publish(std::size_t rank) {
    std::vector<std::uint64_t> woken;
    ranks[rank].publish();
    ranks[rank].wake_sleepers([&](std::uint64_t doorbell) { woken.push_back(doorbell); });
    return woken;
  }

  [[nodiscard]] std::size_t allocated_bytes() const {
    const auto page = static_cast<std::size_t>(::getpagesize());
    std::vector<unsigned char> present(memory.bytes().size() / page);
    REQUIRE(::mincore(memory.bytes().data(), memory.bytes().size(), present.data()) == 0);
    return page * (present.size() - static_cast<std::size_t>(std::ranges::count(present, 0)));
  }

  tutti::os::SharedMemory memory;
  std::deque<Region> ranks;
};

/// How many of 2,048 pieces bypass the cache, if each way takes that long.
int uncached_pieces(tutti::host::StoreSelector& selector, std::chrono::microseconds cached,
                    std::chrono::microseconds uncached) {
  int count = 0;
  for (std::size_t piece = 0; piece < 2048; ++piece) {
    const bool bypasses = selector.choose_uncached(piece % 4, 16384);
    ManualClock::advance((bypasses ? uncached : cached) + (piece % 4 == 3 ? 1ms : 0ms));
    count += bypasses ? 1 : 0;
  }
  return count;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("a region takes memory for each rank, and only as its calls need it") {
    const auto page = static_cast<std::size_t>(::getpagesize());
    for (const std::size_t size : {4U, 16U, 64U}) {
      SharedRegion region(static_cast<int>(size));
      const auto step = [&](std::size_t bytes) {
        for (Region& rank : region.ranks) {
          std::fill_n(rank.outgoing(bytes), bytes, std::byte{1});
          rank.publish();
        }
        for (Region& rank : region.ranks) REQUIRE(rank.poll());
      };
      for (int i = 0; i < 3; ++i) step(Region::inline_bytes);
      CHECK(region.allocated_bytes() <= page + (size * 512));
      for (int i = 0; i < 3; ++i) step(Region::max_capacity);
      CHECK(region.allocated_bytes() >= size * 2 * Region::max_capacity);
      CHECK(region.allocated_bytes() <= (2 * page) + (size * (512 + (2 * Region::max_capacity))));
    }
  }

  TEST_CASE("a sleeping rank is woken once, by the rank that it waits for") {
    using Woken = std::vector<std::uint64_t>;
    SharedRegion region(4);
    for (const std::size_t early : {0U, 1U}) CHECK(region.publish(early).empty());
    for (const std::size_t early : {0U, 1U}) CHECK(region.ranks[early].prepare_to_sleep());
    CHECK(region.publish(3).empty());
    CHECK(!region.ranks[0].was_woken());
    CHECK(region.publish(2) == Woken{0, 1});
    CHECK((region.ranks[0].was_woken() && region.ranks[0].poll()));
    CHECK(!region.ranks[3].prepare_to_sleep());
    CHECK(region.ranks[2].poll());
    CHECK(region.publish(2).empty());
  }

  TEST_CASE("a rank knows whether any other of its region last ran on the same processor") {
    SharedRegion region(3);
    CHECK(!region.ranks[1].shares_cpu(4));
    CHECK(!region.ranks[0].shares_cpu(0));
    CHECK(region.ranks[2].shares_cpu(4));
    CHECK(!region.ranks[1].shares_cpu(5));
    CHECK(!region.ranks[2].shares_cpu(4));
  }

  TEST_CASE("a rank knows whether one that it waits for needs its processor") {
    SharedRegion region(4);
    for (Region& rank : region.ranks) rank.shares_cpu(rank.rank() % 2);
    region.publish(0);
    CHECK(region.ranks[0].waits_for_own_cpu());
    region.publish(2);
    CHECK(!region.ranks[2].poll());
    CHECK(!region.ranks[2].waits_for_own_cpu());
    region.ranks[3].shares_cpu(0);
    CHECK(region.ranks[2].waits_for_own_cpu());
  }

  TEST_CASE("doorbells that nobody answers do not keep a rank from ringing another") {
    namespace os = tutti::os;
    const os::UniqueFd own = os::open_doorbell();
    std::vector<os::UniqueFd> others;
    for (int i = 0; i < 100; ++i) {
      const os::UniqueFd& other = others.emplace_back(os::open_doorbell());
      for (int ring = 0; ring < 10; ++ring)
        os::ring_doorbell(own, os::local_endpoint(other).name());
      CHECK(os::has_input(other));
    }
    os::silence_doorbell(others.back());
    CHECK(!os::has_input(others.back()));
  }

  TEST_CASE("a broadcast uses the quicker stores, and follows when that changes") {
    const ManualClock clock;
    tutti::host::StoreSelector selector;
    CHECK(uncached_pieces(selector, 2us, 4us) < 64);
    CHECK(uncached_pieces(selector, 9us, 4us) > 1984);
    CHECK(uncached_pieces(selector, 2us, 4us) < 64);
  }

  TEST_CASE("a copy is whole at any distance within a page") {
    std::vector<std::byte> memory(std::size_t{3} << 14U);
    for (const std::size_t distance : {0U, 1U, 16U, 63U, 64U, 4095U}) {
      for (const std::size_t bytes : {0U, 2048U, 2049U, 4096U, 9001U}) {
        for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<std::byte>(i % 251);
        std::vector expected = memory;
        std::copy_n(memory.begin(), bytes, &expected[16384 + distance]);
        tutti::host::copy_bytes(memory.data(), bytes, &memory[16384 + distance]);
        CHECK((memory == expected));
      }
    }
  }
}

}  // namespace test
