// Rules of NCCL's that show only on other hardware, or with other settings, as the fake has them.

#include <malloc.h>

#include "core/cancellation.hpp"
#include "lifecycle/engine_state.hpp"
#include "support/cluster.hpp"
#include "support/sanitized.hpp"

namespace test {

TEST_SUITE("local") {
  TEST_CASE(
      "a graph of a failed group can still be launched, and is outlived by its communicator") {
    Cluster cluster(1, true);
    cluster.join();
    const Ints value = cluster[0].ints(1, 1);
    const Ints copy = cluster[0].ints(1, 0);
    const tutti::Stream stream = cluster[0].gpu->make_stream();
    Graph graph(*cluster[0].gpu, stream, [&] {
      cluster[0].world.batch().send(value, 0).recv(copy, 0).start({.on = stream}).detach();
    });
    const tutti::Plan plan = cluster[0].world.batch().all_reduce(value).plan().sync();
    cluster[0].world.abort("on purpose");
    CHECK_HAS(cluster[0].world.shutdown(generous).sync().obstacle(), "a live CUDA graph");
    cluster[0].gpu->launch(graph.executable, stream);
    CHECK(cluster[0].gpu->idle(stream));
    graph.destroy();
    CHECK(eventually([&] { return cluster[0].engine.shutdown(generous).sync().reclaimed(); }));
    CHECK(cluster[0].driver->resources() == 0);
  }

  TEST_CASE("a blocked launch is stopped, and then the communicator waits for its graphs") {
    Cluster cluster(2, true);
    cluster.join();
    const Ints values = cluster[0].ints(2, 1);
    const tutti::Stream stream = cluster[0].gpu->make_stream();
    Graph graph(*cluster[0].gpu, stream, [&] {
      auto batch = cluster[0].world.batch();
      batch.send(values.part(0, 1), 0).recv(values.part(1, 1), 0).start({.on = stream}).detach();
    });
    CHECK(result(cluster[0].world.all_reduce(values, {.timeout = 20ms})).code() == Errc::timed_out);
    CHECK(eventually([&] { return cluster[0].driver->calls("abort") == 2; }));
    CHECK_HAS(cluster[0].world.shutdown(generous).sync().obstacle(), "a live CUDA graph");
    graph.destroy();
    CHECK(eventually([&] { return cluster[0].engine.shutdown(generous).sync().reclaimed(); }));
  }

  TEST_CASE("a running plan is stopped, whether or not NCCL tracks the graphs that run") {
    Cluster cluster(2, true);
    cluster[0].driver->nccl_settings = {{"NCCL_GRAPH_MIXING_SUPPORT", "0"}};
    cluster.join();
    cluster.warm_up();
    const Ints value = cluster[0].ints(1, 1);
    const tutti::Plan plan = cluster[0].world.batch().all_reduce(value).plan().sync();
    const tutti::Work work = plan.start({.timeout = 20ms});
    CHECK(result(work).code() == Errc::timed_out);
    CHECK(cluster[0].engine.shutdown(generous).sync().reclaimed());
  }

  TEST_CASE("a shutdown does not wait for a busy peer, though NCCL's freeing does") {
    Cluster cluster(2, true);
    for (const int rank : {0, 1}) cluster[rank].driver->uses_sockets = false;
    cluster.join();
    cluster.warm_up();
    const tutti::BasicWork<tutti::ShutdownReport> early = cluster[0].engine.shutdown(1h);
    REQUIRE(eventually([&] { return early.done(); }));
    CHECK(early.sync().clean());
    CHECK_HAS(early.sync().obstacle(), "once rank 1 has shut it down too");
    CHECK(cluster[1].engine.shutdown(generous).sync().reclaimed());
    CHECK(eventually([&] { return cluster[0].driver->resources() == 0; }));
  }

  TEST_CASE("a rank that has shut down is freed, though its peer never finalizes") {
    Cluster cluster(2, true);
    for (const int rank : {0, 1}) cluster[rank].driver->uses_sockets = false;
    cluster.join();
    SUBCASE("the peer aborts while this rank still hears of it") {
      cluster[0].world.shutdown(generous).detach();
      REQUIRE(eventually([&] { return cluster[0].driver->calls("finalize") == 1; }));
      cluster[1].world.abort("on purpose");
    }
    SUBCASE("it stays away for longer than an operation may take") {
      const tutti::GroupOptions brief{.op_timeout = 1s};
      const std::array splits{cluster[0].world.split(0, 0, brief),
                              cluster[1].world.split(0, 0, brief)};
      for (const auto& split : splits) split.sync();
      cluster[1].world.shutdown(generous).detach();
    }
    CHECK(cluster[0].engine.shutdown(generous).sync().clean());
    CHECK(eventually([&] { return cluster[0].driver->resources() == 0; }));
  }

  TEST_CASE("freeing that waits for a busy peer does not count as stuck after a failure") {
    Cluster cluster(2, true, {.exit_when_stuck = 1s});
    for (const int rank : {0, 1}) cluster[rank].driver->uses_sockets = false;
    cluster.join();
    const std::array splits{cluster[0].world.split(0, 0), cluster[1].world.split(0, 0)};
    const tutti::Group open_on_peer = splits[1].sync();
    CHECK(!splits[0].sync().shutdown(generous).sync().reclaimed());
    cluster[0].world.abort("on purpose");
    std::this_thread::sleep_for(1500ms);
    CHECK(!contains(cluster[0].log->text(), "stuck"));
  }

  TEST_CASE("but it waits for slow freeing once all ranks have shut down") {
    Cluster cluster(2, true);
    cluster.join();
    cluster[0].driver->hang("destroy");
    const tutti::BasicWork<tutti::ShutdownReport> slow = cluster[0].engine.shutdown(1h);
    CHECK(cluster[1].engine.shutdown(generous).sync().reclaimed());
    std::this_thread::sleep_for(1200ms);
    cluster[0].driver->unhang();
    CHECK(slow.sync().reclaimed());
  }

  TEST_CASE("a dying engine stops all its groups' kernels at once, and ends their proxy threads") {
    Cluster cluster(2, true);
    cluster[0].driver->abort_waits_for_all_kernels = true;
    cluster.join();
    cluster.warm_up();
    const std::array worlds{cluster[0].world, cluster[1].world};
    const std::array splits{worlds[0].split(0, 0), worlds[1].split(0, 0)};
    cluster[0].world = splits[0].sync();
    cluster[1].world = splits[1].sync();
    cluster.warm_up();
    cluster[1].driver->hang("abort");
    const Ints values = cluster[0].ints(2, 1);
    const tutti::Work first = worlds[0].all_reduce(values.part(0, 1));
    const tutti::Work second = cluster[0].world.all_reduce(values.part(1, 1));
    cluster[0].engine = tutti::Engine(tutti::own_thread);
    CHECK(eventually([&] { return first.released() && second.released(); }));
    CHECK(eventually([&] { return cluster[0].driver->calls("abort") == 4; }));
    cluster[1].driver->unhang();
  }

  TEST_CASE("a deregistration that waits for a peer ends when its group fails") {
    Cluster cluster(1, true);
    cluster.join();
    cluster[0].driver->peers_are_frozen = true;
    cluster[0].world.allocate(8, tutti::DataType::int8).sync();
    CHECK(eventually([&] { return cluster[0].driver->calls("deregister_memory") == 1; }));
    cluster[0].world.abort("on purpose");
    cluster[0].world = cluster[0].world.recover().sync();
    cluster.warm_up();
  }

  TEST_CASE("an `after` work on registered memory never launches on its caller's thread") {
    Cluster cluster(2, true);
    cluster.join();
    const std::array memory{cluster[0].world.allocate(8, tutti::DataType::int32).sync(),
                            cluster[1].world.allocate(8, tutti::DataType::int32).sync()};
    for (int i = 0; i < 3; ++i) {
      const tutti::Work first = cluster[0].world.all_reduce(memory[0].part(4, 4));
      CHECK_OK(result(cluster[1].world.all_reduce(memory[1].part(4, 4))));
      CHECK_OK(result(first));
      CHECK(cluster[0].driver->last_launcher() != std::this_thread::get_id());
    }
  }

  TEST_CASE("a launch on registered memory does not make a plain one safe on the loop") {
    Cluster cluster(2, true);
    cluster.join();
    const std::array memory{cluster[0].world.allocate(1, tutti::DataType::int32).sync(),
                            cluster[1].world.allocate(1, tutti::DataType::int32).sync()};
    const tutti::Work first = cluster[0].world.all_reduce(memory[0]);
    CHECK_OK(result(cluster[1].world.all_reduce(memory[1])));
    CHECK_OK(result(first));
    cluster.warm_up();
    CHECK(cluster[0].driver->last_launcher() != std::this_thread::get_id());
  }

  TEST_CASE(
      "a work that is dropped during its launch is gone only once cudaFree would wait for it") {
    Cluster cluster(2, true);
    cluster.join();
    const Ints value = cluster[0].ints(1, 1);
    tutti::Work work = cluster[0].world.all_reduce(value);
    REQUIRE(eventually([&] { return cluster[0].driver->calls("launch") == 1; }));
    work = {};
    // Only that ends a launch whose peer never comes.
    CHECK(cluster[0].driver->calls("abort") >= 1);
  }

  TEST_CASE("a group takes one multicast group, and not another for its idle communicator") {
    Cluster cluster(2, true);
    cluster.join();
    CHECK(cluster[0].driver->multicast_groups() == 1);
  }

  TEST_CASE("kernels start in call order across groups, unless ranks may share a context") {
    for (const bool shares_gpu : {false, true}) {
      Cluster cluster(2, true);
      for (const int rank : {0, 1}) {
        if (shares_gpu) cluster[rank].driver->nccl_settings = {{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}};
      }
      cluster.join();
      CHECK(cluster[0].driver->orders_launches() == !shares_gpu);
    }
  }

  TEST_CASE("what NCCL allocates in a set-up goes back to the system" * doctest::skip(sanitized)) {
    constexpr std::size_t bytes = std::size_t{30} << 20U;
    const auto is_mapped_apart = [] {
      const std::size_t before = ::mallinfo2().hblkhd;
      // Several, since the first ones may fit in what earlier tests have freed.
      const std::vector blocks(6, std::vector<char>(bytes, 1));
      return ::mallinfo2().hblkhd >= before + (blocks.back().size() / 2);
    };
    int in_an_arena = 0;
    for (int i = 0; i < 3; ++i) {
      Cluster cluster(1, true);
      cluster[0].driver->on_init = [&] { in_an_arena += is_mapped_apart() ? 0 : 1; };
      cluster.join();
    }
    CHECK(in_an_arena == 0);
    CHECK(!is_mapped_apart());
  }

  TEST_CASE("a wait ends only after the query of its event, and the engine is free meanwhile") {
    Cluster cluster(1, true);
    cluster.join();
    const tutti::Stream stream = cluster[0].gpu->make_stream();
    const auto release = cluster[0].gpu->hold(stream);
    cluster[0].driver->hang("query_event");
    const tutti::Work wait = cluster[0].engine.event_done(cluster[0].gpu->record(stream));
    REQUIRE(eventually([&] { return cluster[0].driver->calls("query_event") == 1; }));
    {
      // With the lock, so that the time that it has to wait cannot run out.
      tutti::core::Runtime& runtime = tutti::detail::Access::state_of(cluster[0].engine).runtime();
      const tutti::core::Lock lock(runtime);
      tutti::core::cancel(*runtime.pending().back());
      CHECK(!wait.done());
    }
    SUBCASE("the query returns") { cluster[0].driver->unhang(); }
    SUBCASE("it does not") {}
    CHECK(result(wait).code() == Errc::cancelled);
  }

  TEST_CASE("kernels are stopped whichever way NCCL's settings set its communicators up") {
    for (const char* name : {"NCCL_COMM_BLOCKING", "NCCL_COMM_SPLIT_SHARE_RESOURCES"}) {
      for (const char* value : {"0", "1"}) {
        CAPTURE(tutti::core::format("{}={}", name, value));
        Cluster cluster(2, true);
        for (const int rank : {0, 1}) cluster[rank].driver->nccl_settings = {{name, value}};
        cluster.join();
        cluster.warm_up();
        const Ints lone = cluster[0].ints(1, 1);
        const tutti::Work work = cluster[0].world.all_reduce(lone, {.timeout = 20ms});
        CHECK(result(work).code() == Errc::timed_out);
        CHECK(eventually([&] { return work.released(); }));
      }
    }
  }

  TEST_CASE("settings that leave no way to stop a kernel are refused") {
    Cluster cluster(1, true);
    cluster[0].driver->nccl_settings = {{"NCCL_COMM_BLOCKING", "1"},
                                        {"NCCL_COMM_SPLIT_SHARE_RESOURCES", "0"}};
    CHECK_ERROR(result(cluster.start_join(0)), Errc::device_error, "unset one");
  }

  TEST_CASE("cudaStreamPerThread is refused where NCCL would launch from its own thread") {
    Cluster cluster(1, true, {.launch = tutti::Launch::nonblocking});
    cluster.join();
    const Ints value = cluster[0].ints(1, 1);
    auto* const per_thread = std::bit_cast<CUstream_st*>(std::uintptr_t{2});
    CHECK_ERROR(result(cluster[0].world.all_reduce(value, {.on = per_thread})),
                Errc::invalid_argument, "cudaStreamPerThread");
    cluster.warm_up();
  }

  TEST_CASE("a GPU before sm90 refuses to reduce fp8, moves it, and its group lives") {
    Cluster cluster(1, true);
    cluster[0].driver->capability = 89;
    cluster.join();
    const Block block(cluster[0].gpu.get(), 8);
    const tutti::Buffer bytes = block.buffer(tutti::DataType::float8_e4m3, 0, 8);
    CHECK_ERROR(result(cluster[0].world.all_reduce(bytes)), Errc::invalid_argument, "sm89");
    CHECK_OK(result(cluster[0].world.broadcast(bytes, 0)));
  }
}

}  // namespace test
