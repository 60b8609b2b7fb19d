#include "control/shm_policy.hpp"

#include <array>

#include "executor/yield_policy.hpp"
#include "host/transport/cma_selector.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

using tutti::HostTransport;
using tutti::control::PeerInfo;

constexpr std::size_t mib = std::size_t{1} << 20U;

PeerInfo peer_info(int rank, std::uint64_t kernel, int first_cpu = 0) {
  return {.rank = rank, .machine = {kernel}, .local_name = 5, .first_cpu = first_cpu};
}

/// How many of 100 messages are pulled, if that takes `cost` times as long as one copy.
int pulls_at(tutti::host::CmaSelector& choice, int cost) {
  int pulls = 0;
  for (int i = 0; i < 100; ++i) {
    const bool pulled = choice.choose_remote_read();
    choice.note(pulled, 5ms, mib);  // A page fault.
    choice.note(pulled, 10us * (pulled ? cost : 1), mib);
    pulls += pulled ? 1 : 0;
  }
  return pulls;
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("all links of a machine take at most an eighth of a container's memory") {
    using tutti::control::shared_bytes;
    CHECK(shared_bytes(2, SIZE_MAX) == 2 * mib);
    CHECK(shared_bytes(128, SIZE_MAX) == mib / 2);
    CHECK(shared_bytes(8, 64 * mib) == mib / 4);
    CHECK(shared_bytes(32, 64 * mib) < tutti::control::min_shared_bytes);
  }

  TEST_CASE("a rank that insists on shared memory names the one that cannot have it") {
    std::array peer_infos{peer_info(0, 1), peer_info(1, 1), peer_info(2, 2)};
    CHECK(!tutti::control::check_transports(peer_infos));
    peer_infos[1].transport = HostTransport::shm;
    const tutti::core::ErrorInfo cause = tutti::control::check_transports(peer_infos).value_or({});
    CHECK_HAS(cause.text, "rank 2 (host , pid 0) is on another");
    peer_infos[2].machine.kernel = 1;
    CHECK(!tutti::control::check_transports(peer_infos));
    peer_infos[2].machine.network = 9;
    CHECK(!may_share(peer_infos[0], peer_infos[2]));
  }

  TEST_CASE("ranks crowd each other only if they outnumber the cores that they share") {
    const std::array unbound{peer_info(0, 1), peer_info(1, 1), peer_info(2, 1), peer_info(3, 2)};
    CHECK(is_oversubscribed(unbound, unbound[0], std::array{0, 1}));
    CHECK(!is_oversubscribed(unbound, unbound[0], std::array{0, 1, 2}));
    const std::array bound{peer_info(0, 1, 0), peer_info(1, 1, 1), peer_info(2, 1, 1)};
    CHECK(!is_oversubscribed(bound, bound[0], std::array{0}));
    CHECK(is_oversubscribed(bound, bound[1], std::array{1}));
  }

  TEST_CASE("a CPU quota is compared with the ranks of one machine") {
    const std::array ranks{peer_info(0, 1), peer_info(1, 1), peer_info(2, 2)};
    CHECK(is_over_quota(ranks, ranks[0], 1.5));
    CHECK(!is_over_quota(ranks, ranks[0], 2));
    CHECK(!is_over_quota(ranks, ranks[2], 1.5));
  }

  TEST_CASE("a rank stops yielding for a while if that keeps losing it the core") {
    tutti::executor::YieldPolicy policy;
    tutti::core::TimePoint now(1h);
    const auto yield = [&](auto gap, auto length) {
      policy.note_yield(now + gap, now + gap + length);
      now += gap + length;
      return policy.should_yield(now);
    };
    for (int i = 0; i < 10; ++i) CHECK((yield(100us, 500us) && yield(10ms, 4ms)));
    CHECK(yield(100us, 4ms));
    CHECK(!yield(100us, 4ms));
    CHECK(policy.should_yield(now + 50ms));
    CHECK(!yield(50ms, 4ms));
    CHECK(yield(1s, 4ms));
  }

  TEST_CASE("large messages come the quicker way, and follow when that changes") {
    tutti::host::CmaSelector choice;
    CHECK(pulls_at(choice, 4) <= 5);
    CHECK(pulls_at(choice, 1) >= 60);
    CHECK(pulls_at(choice, 1) >= 95);
    CHECK(pulls_at(choice, 4) <= 5);
  }
}

}  // namespace test
