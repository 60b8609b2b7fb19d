// How the loop waits for the GPU.

#include "nccl/wake_planner.hpp"

#include "support/clocks.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

using tutti::core::Activity;
using tutti::core::Duration;

/// One call site's works, on a manual clock.
class RepeatedCall {
 public:
  void start() {
    work_.started = ManualClock::advance({});
    tutti::nccl::WakePlanner::identify(work_, 0);
  }
  Activity poll_after(Duration length) {
    ManualClock::advance(length);
    planner_.begin_round();
    return planner_.keep_waiting(work_);
  }
  [[nodiscard]] Duration sleep() { return planner_.poll_by() - ManualClock::advance({}); }
  void run(std::initializer_list<Duration> lengths) {
    for (const Duration length : lengths) {
      start();
      planner_.note_success(work_, ManualClock::advance(length));
    }
  }

 private:
  ManualClock clock_;
  tutti::nccl::WakePlanner planner_;
  tutti::core::WorkState work_;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the loop spins only around the time when a steady call is due") {
    RepeatedCall call;
    call.run({20ms, 20100us, 45ms, 20200us, 20100us});
    call.start();
    CHECK((call.poll_after(1ms) == Activity::waiting && call.sleep() == 250us));
    CHECK((call.poll_after(14500us) == Activity::waiting && call.sleep() == 1ms));
    CHECK((call.poll_after(3900us) == Activity::waiting && call.sleep() == 100us));
    CHECK(call.poll_after(100us) == Activity::due);
    CHECK(call.poll_after(900us) == Activity::due);
    CHECK(call.poll_after(200us) == Activity::polling);
  }

  TEST_CASE("for a very long one, it polls often around that time") {
    RepeatedCall call;
    call.run({1s, 1s, 1s, 1s, 1s});
    call.start();
    CHECK((call.poll_after(500ms) == Activity::waiting && call.sleep() == 20ms));
    CHECK((call.poll_after(500ms) == Activity::waiting && call.sleep() == 150us));
  }

  TEST_CASE("it plans nothing for a call that is new, erratic or short") {
    RepeatedCall call;
    call.start();
    CHECK(call.poll_after(5ms) == Activity::polling);
    call.run({20ms, 22ms, 24ms, 26ms, 28ms});
    call.start();
    CHECK(call.poll_after(23ms) == Activity::polling);
    call.run({20ms, 20ms, 20ms, 20ms, 20us});
    call.start();
    CHECK(call.poll_after(10us) == Activity::polling);
  }
}

TEST_SUITE("local") {
  TEST_CASE("a caller that holds up the loop still launches finished works' successors itself") {
    Cluster cluster(1, true);
    cluster.join();
    cluster.warm_up();
    const Ints value = cluster[0].ints(1, 1);
    const auto launch_many = [&] {
      bool on_this_thread = true;
      for (int i = 0; i < 200; ++i) {
        cluster[0].world.all_reduce(value).detach();
        on_this_thread = on_this_thread && cluster[0].driver->calls("launch") == i + 2;
      }
      return on_this_thread;
    };
    CHECK(asio::post(cluster[0].engine.get_executor(), asio::use_future(launch_many)).get());
    CHECK_OK(result(cluster[0].world.flush()));
  }
}

}  // namespace test
