// Works as Asio operations, and frames that unwind past them.

#include <array>
#include <future>
#include <memory_resource>

#include "executor/asio_config.hpp"
#include "support/asio_extras.hpp"
#include "support/cluster.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

using namespace asio::experimental::awaitable_operators;

/// Rank 0 on the test's own io_context, and rank 1 on a thread of its own.
struct Pair {
  Pair() {
    const auto own = engine->join({.rank = 0, .size = 2, .address = address, .cancel_grace = 20ms});
    const auto other = peer_engine.join({.rank = 1, .size = 2, .address = address});
    run();
    world = own.sync();
    peer = other.sync();
  }

  /// Returns only because an idle engine holds nothing on the context.
  void run() const {
    context->run();
    context->restart();
  }
  void run(Task task) const {
    auto done = asio::co_spawn(*context, std::move(task), asio::use_future);
    run();
    done.get();
  }

  Port port;
  std::string address = port.address();
  Log log;
  Log peer_log;
  std::unique_ptr<asio::io_context> context = std::make_unique<asio::io_context>();
  std::unique_ptr<tutti::Engine> engine =
      std::make_unique<tutti::Engine>(context->get_executor(), tutti::EngineOptions{.log = log});
  tutti::Engine peer_engine{tutti::own_thread, {.log = peer_log}};
  tutti::Group world;
  tutti::Group peer;
};

constexpr std::size_t large = 4000000;

/// Starts to receive into its own frame, and gets only part of the way before `then`.
Task half_way(tutti::Group world, std::function<Task()> then) {
  std::vector<int> buffer(large, 1);
  std::array<int, 1> never{};
  const tutti::Work work = world.batch().all_reduce(buffer).recv(never, 1).start();
  co_await pause(1ms);
  co_await then();
  co_await work.wait();
}

template <class Range>
constexpr bool is_buffer = std::is_convertible_v<Range, tutti::Buffer>;
static_assert(is_buffer<std::vector<float>&> && is_buffer<std::span<long long>>);
static_assert(!is_buffer<std::vector<float>> && !is_buffer<const std::vector<float>&>);
static_assert(!std::is_convertible_v<std::vector<float>, tutti::ConstBuffer>);
static_assert(std::is_trivially_destructible_v<tutti::Options> &&
              std::is_trivially_destructible_v<tutti::JoinOptions> &&
              std::is_trivially_destructible_v<tutti::GroupOptions> &&
              std::is_trivially_destructible_v<tutti::RunOptions>);

}  // namespace

TEST_SUITE("local") {
  TEST_CASE_FIXTURE(Pair, "a work takes callbacks, futures and awaitable operators") {
    std::array value{1};
    std::array other{2};
    for (int i = 0; i < 5; ++i) peer.all_reduce(other, {.op = tutti::Op::max}).detach();
    bool called = false;
    world.all_reduce(value, {.op = tutti::Op::max})([&](const tutti::Error& error) {
      called = !error && context->get_executor().running_in_this_thread();
    });
    auto future = world.all_reduce(value, {.op = tutti::Op::max})(asio::use_future);
    auto refused = world.send(value, 5)(asio::use_future);
    CHECK(!called);
    run();
    CHECK(called);
    future.get();
    CHECK_THROWS_AS(refused.get(), tutti::Error);
    const auto both = [&]() -> Task {
      const tutti::Work a = world.all_reduce(value, {.op = tutti::Op::max});
      const tutti::Work b = world.all_reduce(value, {.op = tutti::Op::max});
      co_await (a.wait(asio::use_awaitable) && b.wait(asio::use_awaitable));
      co_await world.all_reduce(value, {.op = tutti::Op::max}).wait();
    };
    run(both());
    CHECK(value[0] == 2);
    peer.flush().sync();
  }

  TEST_CASE_FIXTURE(Pair, "a handler runs on its own executor, and one that throws stops nothing") {
    asio::io_context elsewhere;
    bool there = false;
    for (int i = 0; i < 2; ++i) peer.barrier().detach();
    world.barrier()([](const tutti::Error&) { throw std::runtime_error("from a handler"); });
    world.barrier()(asio::bind_executor(elsewhere, [&](const tutti::Error& error) {
      there = !error && elsewhere.get_executor().running_in_this_thread();
    }));
    CHECK_THROWS_WITH(context->run(), "from a handler");
    run();
    elsewhere.run();
    CHECK(there);
  }

  TEST_CASE_FIXTURE(Pair, "a split counts in the metrics, and its steps do not") {
    const auto own = world.split(0, 0);
    const auto other = peer.split(0, 0);
    run();
    CHECK_OK(result(own));
    CHECK_OK(result(other));
    CHECK_ERROR(result(world.split(-7, 0)), Errc::invalid_argument, "color");
    const tutti::Metrics metrics = engine->metrics();
    REQUIRE(metrics.operations.size() == 1);
    const tutti::OperationMetrics& row = metrics.operations.front();
    CHECK((row.operation == "split" && row.succeeded == 1 && row.failed == 1));
  }

  TEST_CASE_FIXTURE(Pair, "sync on the engine's own executor is refused") {
    const auto blocks = [&]() -> Task {
      tutti::Work barrier = world.barrier();
      CHECK_ERROR(result(barrier), Errc::invalid_argument, "would block");
      peer.barrier().detach();
      co_await barrier.wait();
    };
    run(blocks());
  }

  TEST_CASE("sync_for leaves a pending work running, and otherwise does what sync does") {
    Cluster cluster(2, false);
    cluster.join();
    const tutti::Work barrier = cluster[0].world.barrier();
    for (const auto limit : {-1h + 0ms, 0ms, 5ms}) CHECK(!barrier.sync_for(limit));
    cluster[1].world.barrier().detach();
    CHECK(barrier.sync_for(1h));
    const tutti::Work late = cluster[0].world.barrier({.timeout = 1ms});
    CHECK_THROWS_AS((void)late.sync_for(tutti::no_deadline), tutti::Error);
  }

  TEST_CASE_FIXTURE(Pair, "deadlines and shutdown end even if the executor never runs") {
    CHECK_ERROR(result(world.barrier({.timeout = 10ms})), Errc::timed_out, "its executor");
    CHECK(engine->shutdown(10min).sync().reclaimed());
  }

  TEST_CASE_FIXTURE(Pair, "an exception that unwinds past a pending work leaves its buffer safe") {
    std::vector<int> other(large, 1);
    const tutti::Work counterpart = peer.all_reduce(other);
    CHECK_THROWS_WITH(run(half_way(world, []() -> Task { throw std::runtime_error("boom"); })),
                      "boom");
    CHECK_ERROR(result(peer.failed()), Errc::abandoned, "rank 0 (host");
  }

  TEST_CASE_FIXTURE(Pair, "a coroutine that is cancelled before its await leaves its buffer safe") {
    asio::cancellation_signal signal;
    const auto cancelled = [&]() -> Task {
      std::vector<int> buffer(large, 1);
      signal.emit(asio::cancellation_type::terminal);
      co_await world.all_reduce(buffer);
    };
    std::vector<int> other(large, 1);
    const tutti::Work counterpart = peer.all_reduce(other);
    auto done = asio::co_spawn(*context, cancelled(),
                               asio::bind_cancellation_slot(signal.slot(), asio::use_future));
    run();
    CHECK_THROWS_AS(done.get(), tutti::executor::NetError);
    CHECK_ERROR(result(counterpart), Errc::abandoned, "dropped all_reduce #1");
  }

  TEST_CASE_FIXTURE(Pair,
                    "an io_context that dies first stops buffer access, and handles outlive it") {
    std::vector<int> other(large, 1);
    const tutti::Work counterpart = peer.all_reduce(other);
    const auto stop = [&]() -> Task { co_return context->stop(); };
    asio::co_spawn(*context, half_way(world, stop), asio::detached);
    context->run();
    const tutti::Work outliving = world.barrier();
    context.reset();
    CHECK_ERROR(result(peer.failed()), Errc::abandoned, "when its execution context ended");
    CHECK_ERROR(result(outliving), Errc::abandoned, "had work pending");
    CHECK_ERROR(result(engine->join()), Errc::closed, "was destroyed");
    CHECK(engine->shutdown(1s).done());
    engine.reset();
    CHECK(std::ranges::count(log.text(), '\n') == 1);
    CHECK(world.rank() == 0);
    CHECK_THROWS_AS(world.barrier()(asio::use_future).get(), tutti::Error);
  }

  TEST_CASE_FIXTURE(Pair, "a handler's own io_context may die before the engine's") {
    const auto direct = [&]() -> Task {
      std::vector<int> buffer(large, 1);
      co_await peer.all_reduce(buffer);
    };
    {
      asio::io_context mortal;
      asio::co_spawn(mortal, direct(), asio::detached);
      mortal.poll();
    }
    CHECK_ERROR(result(peer.failed()), Errc::abandoned, "dropped all_reduce #1");
  }

  TEST_CASE_FIXTURE(Pair, "a frame on a strand may own the engine that it waits on") {
    Log own_log;
    const auto owner = [&]() -> Task {
      tutti::Engine own(tutti::own_thread, {.log = own_log});
      const tutti::Group alone = own.join({.rank = 0, .size = 1}).sync();
      co_await alone.failed();
    };
    {
      // The strand's service comes after tutti's, and so shuts down before it.
      asio::io_context mortal;
      peer.failed()(asio::bind_executor(mortal, [](const tutti::Error&) {}));
      asio::co_spawn(asio::make_strand(mortal), owner(), asio::detached);
      mortal.poll();
    }
    CHECK_HAS(own_log.text(), "ended without a shutdown");
  }

  TEST_CASE_FIXTURE(Pair, "an engine that is destroyed while idle warns once and says goodbye") {
    engine.reset();
    CHECK_HAS(log.text(), "co_await engine.shutdown");
    CHECK_ERROR(result(peer.barrier()), Errc::peer_left, "rank 0");
    CHECK_ERROR(result(world.barrier()), Errc::closed, "shut down");
  }

  TEST_CASE_FIXTURE(Pair, "shield keeps a cancellation from a sequence of collectives") {
    asio::cancellation_signal signal;
    int finished = 0;
    const auto sequence = [&]() -> asio::awaitable<int> {
      signal.emit(asio::cancellation_type::terminal);
      co_await pause(50ms);
      for (int i = 0; i < 2; ++i) peer.barrier().detach();
      co_await world.barrier();
      co_await world.barrier();
      co_return 2;
    };
    const auto caller = [&]() -> Task {
      finished = co_await tutti::shield(sequence());
      const asio::cancellation_state state = co_await asio::this_coro::cancellation_state;
      CHECK(state.cancelled() == asio::cancellation_type::terminal);
      co_await asio::this_coro::reset_cancellation_state();
      const tutti::ShutdownReport report = co_await tutti::shield(engine->shutdown(generous));
      CHECK(report.clean());
    };
    auto done = asio::co_spawn(*context, caller(),
                               asio::bind_cancellation_slot(signal.slot(), asio::use_future));
    run();
    done.get();
    CHECK(finished == 2);
  }

  TEST_CASE("an engine works on a pool of threads, with groups used from several at once") {
    constexpr int rounds = 300;
    Cluster cluster(2, true);
    asio::thread_pool pool(3);
    cluster[0].engine =
        tutti::detail::Access::make_engine(pool.get_executor(), {}, cluster[0].driver);
    cluster.join();
    const auto split = cluster[0].world.split(0, 0);
    const std::array twins{cluster[1].world.split(0, 0).sync(), split.sync()};
    const auto count_up = [](tutti::Group group, Ints value) -> asio::awaitable<int> {
      for (int i = 0; i < rounds; ++i) {
        value.fill(i);
        co_await group.all_reduce(value);
      }
      co_return value.values()[0];
    };
    std::vector<std::future<int>> results;
    for (int rank = 0; rank < 2; ++rank) {
      results.push_back(asio::co_spawn(
          pool, count_up(cluster[rank].world, cluster[rank].ints(5, 0)), asio::use_future));
      const tutti::Group& twin = twins.at(static_cast<std::size_t>(rank));
      results.push_back(
          asio::co_spawn(pool, count_up(twin, Ints(nullptr, 5000, 0)), asio::use_future));
    }
    for (auto& sum : results) CHECK(sum.get() == 2 * (rounds - 1));
    CHECK(cluster[0].engine.shutdown(generous).sync().clean());
    pool.join();
  }

  TEST_CASE("a handler is posted with its own allocator, and that is freed before it runs") {
    struct Counter : std::pmr::memory_resource {
      int made = 0;
      int freed = 0;

     private:
      void* do_allocate(std::size_t size, std::size_t /*alignment*/) override {
        ++made;
        return ::operator new(size);
      }
      void do_deallocate(void* memory, std::size_t /*size*/, std::size_t /*alignment*/) override {
        ++freed;
        ::operator delete(memory);
      }
      [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
      }
    } counter;
    asio::io_context context;
    const auto handler = [&](const tutti::Error&) { CHECK(counter.freed == counter.made); };
    tutti::Work().wait(asio::bind_allocator(std::pmr::polymorphic_allocator<>(&counter),
                                            asio::bind_executor(context, handler)));
    CHECK((context.run() == 1 && counter.made == 1));
  }

  TEST_CASE("sync is refused on a pool and on any strand") {
    asio::thread_pool pool(1);
    const asio::any_io_executor erased = pool.get_executor();
    for (const asio::any_io_executor& executor : std::array<asio::any_io_executor, 3>{
             erased, asio::make_strand(pool), asio::make_strand(erased)}) {
      tutti::Engine engine(executor);
      const tutti::Group world = engine.join({.rank = 0, .size = 1}).sync();
      std::array value{0};
      const tutti::Work never = world.recv(value, 0, {.timeout = generous});
      auto outcome = asio::post(executor, asio::use_future([&] { return result(never); }));
      CHECK_ERROR(outcome.get(), Errc::invalid_argument, "would block");
      CHECK(engine.shutdown(generous).sync().reclaimed());
    }
    pool.join();
  }

  TEST_CASE("bad engine options are refused by name") {
    CHECK_THROWS_WITH(tutti::Engine(tutti::own_thread, {.liveness_timeout = 1ms}),
                      doctest::Contains("is 1 ms"));
    CHECK_THROWS_WITH(tutti::Engine(tutti::own_thread, {.max_pending = 0}),
                      doctest::Contains("max_pending is 0"));
    CHECK_THROWS_AS(tutti::Engine{asio::any_io_executor()}, tutti::Error);
  }
}

}  // namespace test
