// What only the fake seam can show: which thread launches, and what becomes of a vendor's faults.

#include <array>

#include "lifecycle/engine_state.hpp"
#include "support/clocks.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

using Outcome = tutti::nccl::Status::Outcome;

constexpr std::array calls_in_join{"retain_context", "allocate", "make_id",    "create_stream",
                                   "init",           "split",    "async_error"};
constexpr std::array calls_in_work{"inspect",     "query_capture",  "create_event", "record_event",
                                   "wait_event",  "allocate_async", "copy_async",   "launch",
                                   "query_event", "async_error"};
constexpr std::array calls_in_shutdown{"finalize",       "destroy", "destroy_stream",
                                       "destroy_event",  "free",    "unload_kernels",
                                       "release_context"};

/// An all-to-all in place behind a busy stream, on both ranks: it makes every call that a work can.
struct Exchange {
  explicit Exchange(Cluster& cluster)
      : first(cluster[0].ints(2, 0)), second(cluster[1].ints(2, 1)) {
    // Works that have never been used have no events yet.
    for (tutti::Work& work : spare) work = cluster[0].world.failed();
    stream = cluster[0].gpu->make_stream();
    release = cluster[0].gpu->hold(stream);
    peer = cluster[1].world.all_to_all(second, second);
  }
  tutti::Work start(Cluster& cluster, tutti::Timeout timeout) const {
    tutti::Work work =
        cluster[0].world.all_to_all(first, first, {.after = stream, .timeout = timeout});
    release();
    return work;
  }

  Ints first;
  Ints second;
  std::array<tutti::Work, 8> spare;
  tutti::Stream stream;
  std::function<void()> release;
  tutti::Work peer;
};

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("`after` launches inline once its signature is warm, unless told to queue") {
    for (const auto launch : {tutti::Launch::automatic, tutti::Launch::queued}) {
      Cluster cluster(2, true, {.launch = launch});
      cluster.join();
      cluster.warm_up();
      CHECK(cluster[0].driver->last_launcher() != std::this_thread::get_id());
      cluster.warm_up();
      CHECK((cluster[0].driver->last_launcher() == std::this_thread::get_id()) ==
            (launch == tutti::Launch::automatic));
    }
  }

  TEST_CASE("events are pooled, few kernels are launched ahead, and an idle engine makes no call") {
    Cluster cluster(2, true);
    cluster.join();
    const FakeDriver& driver = *cluster[0].driver;
    for (int i = 0; i < 200; ++i) cluster.warm_up();
    CHECK(driver.calls("create_event") <= 16);
    const int queries = driver.calls("query_event");
    std::this_thread::sleep_for(50ms);
    CHECK(driver.calls("query_event") == queries);

    const Ints value = cluster[0].ints(1, 1);
    for (int i = 0; i < 500; ++i) cluster[0].world.all_reduce(value).detach();
    CHECK(eventually([&] { return driver.calls("launch") >= 200 + 32; }));
    std::this_thread::sleep_for(50ms);
    CHECK(driver.calls("launch") == 200 + 32);
  }

  TEST_CASE("shutdown finalizes and then destroys, and a failure aborts") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    const FakeDriver& driver = *cluster[0].driver;
    SUBCASE("shutdown") {
      CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
      CHECK(std::ranges::count(driver.endings(), "destroy") == 2);
      CHECK(driver.calls("abort") == 0);
    }
    SUBCASE("abort") {
      cluster[1].driver->hang("abort");  // Or the peer's abort could end the kernel first.
      const Ints value = cluster[0].ints(1, 1);
      const tutti::Work work = cluster[0].world.all_reduce(value);
      cluster[0].world.abort("");
      CHECK(result(work).buffers_released());
      CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
      CHECK((driver.calls("abort") == 2 && driver.calls("finalize") == 0));
    }
    CHECK(driver.resources() == 0);
  }

  TEST_CASE("another GPU's memory and a second GPU are refused") {
    Cluster cluster(1, true);
    cluster.join();
    Cluster::Member& member = cluster[0];
    auto* const foreign = static_cast<float*>(member.driver->allocate_on(5, 16));
    CHECK_ERROR(result(member.world.all_reduce(tutti::device_span(foreign, 4))),
                Errc::invalid_argument, "is on GPU 5, but this engine uses GPU 1");
    CHECK_ERROR(result(member.engine.join({.size = 1, .device = 3})), Errc::invalid_argument,
                "an Engine for each GPU");
    cluster.warm_up();
  }

  TEST_CASE("a device that does not exist is refused, and the engine can try again") {
    Cluster cluster(1, true);
    CHECK_ERROR(result(cluster[0].engine.join({.size = 1, .device = 64})), Errc::invalid_argument,
                "device 64");
    cluster.join();
    cluster.warm_up();
  }

  TEST_CASE("a fresh thread that starts, drops or shuts down is left with no context") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    const Ints value = cluster[0].ints(1, 1);
    std::jthread([&] {
      std::ignore = cluster[0].world.all_reduce(value, {.on = nullptr});
      CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
      CHECK(cluster[0].driver->current_context() == nullptr);
    }).join();
    CHECK(cluster[0].driver->resources() == 0);
  }

  TEST_CASE("a host-only job makes no vendor call") {
    Cluster cluster(2, false);
    cluster.join();
    cluster.warm_up();
    CHECK(cluster[0].engine.shutdown(generous).sync().clean());
    CHECK(cluster[0].driver->all_calls() == 0);
  }

  TEST_CASE("each vendor call of a join fails, or hangs, in turn") {
    for (const std::string call : calls_in_join) {
      for (const bool hangs : {false, true}) {
        CAPTURE(call);
        Cluster cluster(2, true);
        hangs ? cluster[0].driver->hang(call) : cluster[0].driver->fail(call);
        const auto other = cluster.start_join(1);
        const auto own = cluster.start_join(0, hangs ? tutti::Timeout(400ms) : generous);
        for (const tutti::Error& error : {result(own), result(other)}) {
          CHECK_ERROR(error, hangs ? Errc::timed_out : Errc::device_error,
                      hangs ? "rank 0 timed out" : call);
        }
      }
    }
  }

  TEST_CASE("each vendor call of a work fails in turn") {
    for (const std::string call : calls_in_work) {
      CAPTURE(call);
      Cluster cluster(2, true);
      cluster.join();
      const Exchange exchange(cluster);
      cluster[0].driver->fail(call);
      CHECK_ERROR(result(exchange.start(cluster, generous)), Errc::device_error, call);
      CHECK(culprits(result(cluster[1].world.failed())) == std::vector{0});
      if (!result(exchange.peer)) CHECK(exchange.second.values() == std::vector{0, 1});
    }
  }

  TEST_CASE("each vendor call of a work hangs in turn, and the deadline holds") {
    for (const std::string call : calls_in_work) {
      CAPTURE(call);
      Cluster cluster(2, true);
      cluster.join();
      const Exchange exchange(cluster);
      const int before = cluster[0].driver->calls(call);
      cluster[0].driver->hang(call);
      SlowClock until_reached(100);
      auto started =
          std::async(std::launch::async, [&] { return result(exchange.start(cluster, 100ms)); });
      CHECK(eventually([&] { return cluster[0].driver->calls(call) > before; }));
      until_reached.resume();
      CHECK_ERROR(result(cluster[1].world.failed()), Errc::timed_out, "stuck in");
      CHECK(result(cluster[0].world.flush()).code() == Errc::timed_out);
      cluster[0].driver->unhang();
      CHECK(started.get().code() == Errc::timed_out);
    }
  }

  TEST_CASE("each vendor call of a shutdown hangs in turn, and the report says so") {
    for (const std::string call : calls_in_shutdown) {
      CAPTURE(call);
      Cluster cluster(1, true);
      cluster.join();
      cluster.warm_up();
      FakeDriver& driver = *cluster[0].driver;
      const int before = driver.calls(call);
      driver.hang(call);
      SlowClock until_reached(100);
      const auto shutdown = cluster[0].engine.shutdown(100ms);
      CHECK(eventually([&] { return driver.calls(call) > before; }));
      until_reached.resume();
      const tutti::ShutdownReport report = shutdown.sync();
      CHECK((report.clean() && !report.reclaimed()));
    }
  }

  TEST_CASE("a finalize that fails leads to an abort") {
    Cluster cluster(1, true);
    cluster.join();
    cluster[0].driver->fail("finalize");
    CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
    CHECK(cluster[0].driver->calls("abort") == 2);
  }

  TEST_CASE("an abort that never returns is named, and the work ends with its buffers held") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    cluster[0].driver->hang("abort");
    cluster[1].driver->hang("abort");
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Work work = cluster[0].world.all_reduce(value);
    cluster[0].world.abort("stop");
    CHECK(!result(work).buffers_released());
    CHECK_ERROR(result(cluster[1].world.failed()), Errc::aborted, "stop");
    CHECK(eventually([&] { return contains(cluster[0].log->text(), "stuck in"); }));
    CHECK_HAS(cluster[0].log->text(), "ncclCommAbort");
    cluster[0].driver->unhang();
    CHECK(eventually([&] { return work.released(); }));
  }

  TEST_CASE("the time for which a process is stopped does not make its calls stuck") {
    Cluster cluster(1, true);
    cluster.join();
    tutti::lifecycle::EngineState& state = tutti::detail::Access::state_of(cluster[0].engine);
    cluster[0].driver->hang("abort");
    cluster[0].world.abort("stop");
    std::promise<void> resumed;
    std::unique_ptr<tutti::core::Timer> after_older_timers;
    {
      const tutti::core::Lock lock(state.runtime());
      after_older_timers = state.events()->make_timer([&] { resumed.set_value(); });
      state.events()->post([&] {
        std::this_thread::sleep_for(5500ms);
        after_older_timers->set(tutti::core::Clock::now() + 1ms);
      });
    }
    resumed.get_future().wait();
    CHECK(cluster[0].log->text().empty());
  }

  TEST_CASE("a network error from NCCL waits for the notice that names the rank at fault") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    cluster[0].driver->fail("async_error", Outcome::remote);
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Work work = cluster[0].world.all_reduce(value);
    SUBCASE("which comes") {
      cluster[1].world.abort("the real cause");
      CHECK_ERROR(result(work), Errc::aborted, "the real cause");
    }
    SUBCASE("which does not come") { CHECK_ERROR(result(work), Errc::device_error, "async_error"); }
  }

  TEST_CASE("nothing is launched behind a launch that may have left its paths half open") {
    Cluster cluster(2, true);
    cluster.join();
    cluster[0].driver->fail("launch", Outcome::remote);
    const Ints value = cluster[0].ints(1, 1);
    const std::array works{cluster[0].world.all_reduce(value), cluster[0].world.all_reduce(value)};
    for (const tutti::Work& work : works) CHECK_ERROR(result(work), Errc::device_error, "launch");
    CHECK(cluster[0].driver->calls("launch") == 1);
  }

  TEST_CASE("an engine that is destroyed with a kernel stuck still stops that kernel") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    cluster[1].driver->hang("abort");
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Work work = cluster[0].world.all_reduce(value);
    cluster[0].engine = tutti::Engine(tutti::own_thread);
    CHECK_ERROR(result(work), Errc::abandoned, "when its Engine ended");
    cluster[0].gpu->free_something();
    CHECK(eventually([&] { return work.released(); }));
  }
}

}  // namespace test
