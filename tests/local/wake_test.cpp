// How the loop waits for the GPU.

#include "nccl/wake_planner.hpp"

#include "nccl/device.hpp"
#include "support/clocks.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

using tutti::core::Activity;
using tutti::core::Duration;
using Alarm = tutti::nccl::DeviceWork::Alarm;

/// One call site's works, on a manual clock. Their alarms count as watched, so no thread starts.
class RepeatedCall {
 public:
  /// Returns whether the work would get an alarm.
  bool start() {
    work_.started = ManualClock::advance({});
    planner().plan(work_, 0);
    return std::exchange(tutti::nccl::device_work(work_).alarm_state, Alarm::watched) ==
           Alarm::wanted;
  }
  Activity poll_after(Duration length) {
    ManualClock::advance(length);
    planner().begin_round();
    return planner().keep_waiting(work_);
  }
  [[nodiscard]] Duration sleep() { return planner().poll_by() - ManualClock::advance({}); }
  void run(std::initializer_list<Duration> lengths) {
    for (const Duration length : lengths) {
      start();
      planner().note_success(work_, ManualClock::advance(length));
    }
  }

 private:
  tutti::nccl::WakePlanner& planner() { return device_.wake_planner(); }

  ManualClock clock_;
  tutti::nccl::Device device_{nullptr, nullptr, nullptr};
  tutti::core::WorkState work_;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the loop spins only around the time when a steady call is due") {
    RepeatedCall call;
    call.run({20ms, 20100us, 45ms, 20200us, 20100us});
    CHECK(call.start());
    CHECK(call.poll_after(1ms) == Activity::waiting);
    CHECK(call.sleep() == 18500us);
    CHECK(call.poll_after(18500us) == Activity::due);
    CHECK(call.poll_after(900us) == Activity::due);
    CHECK(call.poll_after(200us) == Activity::waiting);
    CHECK(call.sleep() == 100ms);
  }

  TEST_CASE("it does not spin for a call that is erratic, or very long") {
    RepeatedCall call;
    call.run({20ms, 22ms, 24ms, 26ms, 28ms});
    call.start();
    CHECK(call.poll_after(23ms) == Activity::waiting);
    call.run({100ms, 100ms, 100ms, 100ms, 100ms});
    call.start();
    CHECK(call.poll_after(100ms) == Activity::waiting);
  }

  TEST_CASE("short calls in quick succession get no alarm, and one after a pause does") {
    RepeatedCall call;
    call.run({20us, 20us});
    CHECK(!call.start());
    ManualClock::advance(2ms);
    CHECK(call.start());
  }
}

TEST_SUITE("local") {
  TEST_CASE("the driver wakes the loop after a long wait") {
    Cluster cluster(1, true);
    cluster.join();
    Cluster::Member& own = cluster[0];
    const tutti::Stream stream = own.gpu->make_stream();
    const Ints value = own.ints(1, 1);
    const std::function<void()> release = own.gpu->hold(stream);
    // The loop's own next poll would come after 100 s.
    const SlowClock slow(1000);
    const tutti::Work work = own.world.all_reduce(value, {.on = stream});
    CHECK(eventually([&] { return own.driver->calls("synchronize_event") == 1; }));
    std::this_thread::sleep_for(300ms);  // Until it has stopped spinning.
    CHECK(!work.done());
    release();
    CHECK(eventually([&] { return work.done(); }));
  }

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
