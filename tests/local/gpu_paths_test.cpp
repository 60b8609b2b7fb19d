// What only the fake seam can show of graphs, registered memory, waits, settings and several GPUs.

#include <future>

#include "support/clocks.hpp"
#include "support/cluster.hpp"

namespace test {

TEST_SUITE("local") {
  TEST_CASE("one thread drives two GPUs, with an engine for each") {
    const Fakes fakes(2);
    const Port port;
    const std::string address = port.address();
    asio::io_context context;
    const auto rank = [&](int index) -> asio::awaitable<void> {
      tutti::Engine engine =
          tutti::detail::Access::make_engine(context.get_executor(), {}, fakes[index]);
      const std::unique_ptr<Gpu> gpu = fakes[index]->make_gpu();
      const tutti::Group world = co_await engine.join(
          {.rank = index, .size = 2, .address = address, .device = Fakes::device(index)});
      const Ints value(gpu.get(), 8, index + 1);
      const tutti::Stream stream = gpu->make_stream();
      co_await world.all_reduce(value);  // Connects, without holding up the thread that both need.
      co_await world.all_reduce(value, {.on = stream});
      const tutti::Plan plan = co_await world.batch().all_reduce(value).plan();
      plan.start({.on = stream}).detach();
      co_await engine.stream_done(stream);
      CHECK((value.all(12) && world.device() == index + 1));
      tutti::Buffer memory = co_await world.allocate(8, tutti::DataType::int32);
      memory = {};
      const tutti::ShutdownReport report = co_await engine.shutdown(generous);
      CHECK((report.clean() && report.reclaimed() && fakes[index]->resources() == 0));
    };
    std::array done{asio::co_spawn(context, rank(0), asio::use_future),
                    asio::co_spawn(context, rank(1), asio::use_future)};
    context.run();
    for (auto& each : done) each.get();
    CHECK(fakes[0]->current_context() == nullptr);
  }

  TEST_CASE("a group's settings reach NCCL, and pass to its children and its successor") {
    Cluster cluster(1, true);
    const tutti::Group world =
        cluster[0]
            .engine
            .join({.size = 1,
                   .device = 1,
                   .name = "tensor",
                   .nccl = {.min_ctas = 2, .max_ctas = 8, .stream_priority = -1}})
            .sync();
    world.split(0, 0, {.name = "child", .nccl = {.stream_priority = -2}}).sync();
    world.recover().sync();
    const std::string own = "tensor: 2 to 8 CTAs";
    const std::string child = "child: 2 to 8 CTAs";
    CHECK(cluster[0].driver->settings() == std::vector<std::string>{"priority -1", own, own,
                                                                    "priority -2", child, child,
                                                                    "priority -1", own, own});
    CHECK_ERROR(result(cluster[0].engine.join({.nccl = {.min_ctas = 0}})), Errc::invalid_argument,
                "min_ctas is 0");
  }

  TEST_CASE("works that have all run are retired by a few queries") {
    Cluster cluster(1, true);
    cluster.join();
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Stream stream = cluster[0].gpu->make_stream();
    const auto release = cluster[0].gpu->hold(stream);
    for (int i = 0; i < 300; ++i) cluster[0].world.all_reduce(value, {.on = stream}).detach();
    cluster[0].driver->hang("query_event");
    const int before = cluster[0].driver->calls("query_event");
    release();
    cluster[0].driver->unhang();
    CHECK_OK(result(cluster[0].world.flush()));
    CHECK(cluster[0].driver->calls("query_event") - before <= 8);
  }

  TEST_CASE("a plan starts on its caller's thread, with one launch") {
    Cluster cluster(1, true);
    cluster.join();
    const Ints values = cluster[0].ints(64, 1);
    const tutti::Batch batch = cluster[0].world.batch();
    for (std::size_t i = 0; i < 64; ++i) batch.all_reduce(values.part(i, 1));
    const tutti::Plan plan = batch.plan().sync();
    for (int i = 0; i < 5; ++i) plan.start().sync();
    const FakeDriver& driver = *cluster[0].driver;
    CHECK((driver.calls("launch") == 1 && driver.calls("launch_graph") == 5));
    CHECK(driver.last_launcher() == std::this_thread::get_id());
  }

  TEST_CASE("each vendor call of a plan fails, or hangs, in turn") {
    for (const std::string call : {"create_stream", "begin_capture", "launch", "allocate_async",
                                   "convert", "end_capture", "launch_graph"}) {
      for (const bool hangs : {false, true}) {
        CAPTURE(call);
        Cluster cluster(1, true, {.launch = tutti::Launch::queued});
        cluster.join();
        FakeDriver& driver = *cluster[0].driver;
        const Block block(cluster[0].gpu.get(), 8);
        const int before = driver.calls(call);
        hangs ? driver.hang(call) : driver.fail(call);
        const tutti::Options patient{.timeout = generous};
        const tutti::Options limit = hangs ? tutti::Options{.timeout = 50ms} : patient;
        SlowClock until_reached(100);
        const bool in_start = call == "launch_graph";
        const auto making =
            cluster[0]
                .world.batch()
                .all_reduce(block.buffer(tutti::DataType::float16, 0, 4), {.wide = true})
                .plan(in_start ? patient : limit);
        auto ended = std::async(std::launch::async, [&] {
          return in_start ? result(making.sync().start(limit)) : result(making);
        });
        CHECK(eventually([&] { return driver.calls(call) > before; }));
        until_reached.resume();
        CHECK_ERROR(ended.get(), hangs ? Errc::timed_out : Errc::device_error,
                    hangs ? "stuck in" : call);
        driver.unhang();
        CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
        CHECK(driver.resources() == 0);
      }
    }
  }

  TEST_CASE("a GPU whose kernels will not load serves all but wide reductions") {
    Cluster cluster(1, true);
    cluster[0].driver->fail("load_kernels");
    cluster.join();
    cluster.warm_up();
    const Block block(cluster[0].gpu.get(), 8);
    CHECK_ERROR(result(cluster[0].world.all_reduce(block.buffer(tutti::DataType::float16, 0, 4),
                                                   {.wide = true})),
                Errc::device_error, "load_kernels");
  }

  TEST_CASE("each vendor call of an allocation fails, or hangs, in turn, and the group lives") {
    for (const std::string call : {"retain_context", "allocate_shareable", "register_memory"}) {
      for (const bool hangs : {false, true}) {
        CAPTURE(call);
        Cluster cluster(1, true);
        cluster.join();
        FakeDriver& driver = *cluster[0].driver;
        hangs ? driver.hang(call) : driver.fail(call);
        const tutti::Options limit{.timeout = hangs ? tutti::Timeout(50ms) : generous};
        CHECK_ERROR(result(cluster[0].world.allocate(8, tutti::DataType::int8, limit)),
                    hangs ? Errc::timed_out : Errc::device_error, hangs ? "allocate" : call);
        driver.unhang();
        cluster.warm_up();
        CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
        CHECK(driver.resources() == 0);
      }
    }
  }

  TEST_CASE("a free that hangs holds up neither the caller nor works, and the report names it") {
    Cluster cluster(1, true);
    cluster.join();
    FakeDriver& driver = *cluster[0].driver;
    driver.hang("free_shareable");
    cluster[0].world.allocate(8, tutti::DataType::int8).sync();
    CHECK(eventually([&] { return driver.calls("free_shareable") == 1; }));
    CHECK(driver.calls("deregister_memory") == 1);
    cluster.warm_up();
    const SlowClock slow;
    CHECK_HAS(cluster[0].engine.shutdown(200ms).sync().obstacle(), "ncclMemFree");
  }

  TEST_CASE("a free that hangs does not keep a dying engine from stopping its kernels") {
    Cluster cluster(2, true);
    cluster.join();
    cluster.warm_up();
    cluster[0].driver->hang("free_shareable");
    cluster[1].driver->hang("abort");
    cluster[0].world.allocate(8, tutti::DataType::int8).sync();
    CHECK(eventually([&] { return cluster[0].driver->calls("free_shareable") == 1; }));
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Work work = cluster[0].world.all_reduce(value);
    cluster[0].engine = tutti::Engine(tutti::own_thread);
    CHECK(eventually([&] { return work.released(); }));
  }

  TEST_CASE("memory that outlives its engine is still freed") {
    Cluster cluster(1, true);
    cluster.join();
    tutti::Buffer memory = cluster[0].world.allocate(8, tutti::DataType::int8).sync();
    CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
    cluster[0].engine = tutti::Engine(tutti::own_thread);
    CHECK(cluster[0].driver->resources() == 2);  // With its context.
    memory = {};
    CHECK(eventually([&] { return cluster[0].driver->resources() == 0; }));
  }

  TEST_CASE("a shutdown drains a wait for a stream, or cuts it off, and an abort ends it") {
    Cluster cluster(1, true);
    cluster.join();
    tutti::Engine& engine = cluster[0].engine;
    const tutti::Stream stream = cluster[0].gpu->make_stream();
    const auto release = cluster[0].gpu->hold(stream);
    const tutti::Work wait = engine.stream_done(stream);
    SUBCASE("drained") {
      const auto shutdown = engine.shutdown(generous);
      CHECK_ERROR(result(engine.stream_done(stream)), Errc::closed, "shut down");
      release();
      CHECK(shutdown.sync().clean());
      CHECK_OK(result(wait));
    }
    SUBCASE("cut off") {
      CHECK(engine.shutdown(20ms).sync().cut_off().size() == 1);
      CHECK_ERROR(result(wait), Errc::aborted, "shut down before");
    }
    SUBCASE("aborted") {
      engine.abort("on purpose");
      CHECK_ERROR(result(wait), Errc::aborted, "on purpose");
    }
    SUBCASE("with a query that hangs") {
      cluster[0].driver->hang("query_event");
      CHECK_ERROR(result(engine.event_done(cluster[0].gpu->record(stream), 50ms)), Errc::timed_out,
                  "event_done");
    }
  }
}

}  // namespace test
