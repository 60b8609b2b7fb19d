// How long the loop spins for a peer that never comes, on a manual clock.

#include "executor/progress_loop.hpp"

#include <utility>

#include "support/checks.hpp"
#include "support/clocks.hpp"

namespace test {
namespace {

struct AbsentPeer final : tutti::core::Pollable {
  tutti::core::Activity poll(tutti::core::Lock& /*lock*/) override {
    ManualClock::advance(1us);
    spun += 1us;
    return tutti::core::Activity::waiting;
  }
  void prepare_to_sleep() override {}
  bool shares_cpu(int /*cpu*/) override { return on_this_core; }

  bool on_this_core = false;
  tutti::core::Duration spun{};
};

struct FlagTimer final : tutti::core::Timer {
  explicit FlagTimer(bool& flag) : posted(flag) {}
  void post() override { posted = true; }
  void set(tutti::core::TimePoint /*when*/) override {}
  void cancel() override {}

  bool& posted;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the loop spins for 2 ms only while a peer shares its core") {
    const ManualClock clock;
    const auto runtime = std::make_shared<tutti::core::Runtime>(tutti::EngineOptions{});
    const auto peer = std::make_shared<AbsentPeer>();
    tutti::executor::PollSet poll_set;
    poll_set.add(peer);
    tutti::executor::Watchdog watchdog(*runtime, poll_set);
    tutti::executor::ProgressLoop loop(*runtime, poll_set, watchdog);
    bool posted = false;
    loop.attach(std::make_unique<FlagTimer>(posted), std::make_unique<FlagTimer>(posted));

    for (const bool shared : {false, true, false}) {
      peer->on_this_core = shared;
      peer->spun = {};
      {
        const tutti::core::Lock lock(*runtime);
        loop.wake();
      }
      while (std::exchange(posted, false)) loop.turn();
      const tutti::core::Duration expected = shared ? 2ms : 100us;
      CHECK(peer->spun >= expected);
      CHECK(peer->spun < expected + 10us);
    }
  }
}

}  // namespace test
