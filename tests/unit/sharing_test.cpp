#include "control/sharing.hpp"

#include <array>

#include "host/pull_choice.hpp"
#include "loop/courtesy.hpp"
#include "support/checks.hpp"

namespace test {
namespace {

using tutti::HostTransport;
using tutti::control::Card;

constexpr std::size_t mib = std::size_t{1} << 20U;

Card card(int rank, std::uint64_t kernel, int first_cpu = 0) {
  return {.rank = rank, .machine = {kernel}, .local_name = 5, .first_cpu = first_cpu};
}

/// How many of 100 messages are pulled, if that takes `cost` times as long as one copy.
int pulls_at(tutti::host::PullChoice& choice, int cost) {
  int pulls = 0;
  for (int i = 0; i < 100; ++i) {
    const bool pulled = choice.choose_pull();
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
    CHECK(shared_bytes(32, 64 * mib) < tutti::control::least_shared_bytes);
  }

  TEST_CASE("a rank that insists on shared memory names the one that cannot have it") {
    std::array cards{card(0, 1), card(1, 1), card(2, 2)};
    CHECK(!tutti::control::check_transports(cards));
    cards[1].transport = HostTransport::shm;
    const tutti::core::Cause cause = tutti::control::check_transports(cards).value_or({});
    CHECK_HAS(cause.text, "rank 2 (host , pid 0) is on another");
    cards[2].machine.kernel = 1;
    CHECK(!tutti::control::check_transports(cards));
    cards[2].machine.network = 9;
    CHECK(!may_share(cards[0], cards[2]));
  }

  TEST_CASE("ranks crowd each other only if they outnumber the cores that they share") {
    const std::array unbound{card(0, 1), card(1, 1), card(2, 1), card(3, 2)};
    CHECK(is_crowded(unbound, unbound[0], std::array{0, 1}));
    CHECK(!is_crowded(unbound, unbound[0], std::array{0, 1, 2}));
    const std::array bound{card(0, 1, 0), card(1, 1, 1), card(2, 1, 1)};
    CHECK(!is_crowded(bound, bound[0], std::array{0}));
    CHECK(is_crowded(bound, bound[1], std::array{1}));
  }

  TEST_CASE("a rank stops yielding for a while if that keeps losing it the core") {
    tutti::loop::Courtesy courtesy;
    tutti::core::TimePoint now(1h);
    const auto yield = [&](auto gap, auto length) {
      courtesy.note_yield(now + gap, now + gap + length);
      now += gap + length;
      return courtesy.pays(now);
    };
    for (int i = 0; i < 10; ++i) CHECK((yield(100us, 500us) && yield(10ms, 4ms)));
    CHECK(yield(100us, 4ms));
    CHECK(!yield(100us, 4ms));
    CHECK(courtesy.pays(now + 50ms));
    CHECK(!yield(50ms, 4ms));
    CHECK(yield(1s, 4ms));
  }

  TEST_CASE("large messages come the quicker way, and follow when that changes") {
    tutti::host::PullChoice choice;
    CHECK(pulls_at(choice, 4) <= 5);
    CHECK(pulls_at(choice, 1) >= 60);
    CHECK(pulls_at(choice, 1) >= 95);
    CHECK(pulls_at(choice, 4) <= 5);
  }
}

}  // namespace test
