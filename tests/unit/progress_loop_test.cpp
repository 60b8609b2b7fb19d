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
  TEST_CASE("the loop spins for 2 ms only while a peer shares its core, and less under a quota") {
    const ManualClock clock;
    const auto runtime = std::make_shared<tutti::core::Runtime>(tutti::EngineOptions{});
    const auto peer = std::make_shared<AbsentPeer>();
    tutti::executor::PollSet poll_set;
    poll_set.add(peer);
    tutti::executor::Watchdog watchdog(*runtime, poll_set);
    tutti::executor::ProgressLoop loop(*runtime, poll_set, watchdog);
    bool posted = false;
    loop.attach(std::make_unique<FlagTimer>(posted), std::make_unique<FlagTimer>(posted));

    struct Case {
      bool shares_core;
      bool over_quota;
      tutti::core::Duration spin;
    };
    for (const auto [shared, over_quota, expected] :
         {Case{false, false, 100us}, Case{true, false, 2ms}, Case{false, false, 100us},
          Case{false, true, 20us}, Case{true, true, 100us}}) {
      peer->on_this_core = shared;
      runtime->over_quota = over_quota;
      peer->spun = {};
      {
        const tutti::core::Lock lock(*runtime);
        loop.wake();
      }
      while (std::exchange(posted, false)) loop.turn();
      CHECK(peer->spun >= expected);
      CHECK(peer->spun < expected + 10us);
    }
  }
}

}  // namespace test
