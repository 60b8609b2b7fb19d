// What users' own tests and coroutine types get: testing::World, and `operator co_await`.

#include <tutti/testing.hpp>

#include <filesystem>
#include <future>

#include "support/cluster.hpp"

namespace test {
namespace {

using tutti::testing::World;

/// A coroutine type that knows nothing of Asio. It starts at once, and dies with its handle.
class Foreign {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Foreign get_return_object() {
      return Foreign(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { std::terminate(); }
  };
  explicit Foreign(std::coroutine_handle<> frame) : frame_(frame) {}
  Foreign(const Foreign&) = delete;
  Foreign& operator=(const Foreign&) = delete;
  ~Foreign() { frame_.destroy(); }

  [[nodiscard]] bool done() const { return frame_.done(); }

 private:
  std::coroutine_handle<> frame_;
};

Foreign use_from_outside(tutti::Engine& engine, int& received, tutti::Error& failure) {
  const tutti::Group world = co_await engine.join({.size = 1});
  const tutti::Work named = world.recv(std::span(&received, 1), 0);
  const std::array sent{42};
  co_await world.send(sent, 0);
  co_await named;
  co_await named;
  try {
    co_await world.recv(std::span(&received, 1), 0, {.timeout = 10ms});
  } catch (const tutti::Error& error) {
    failure = error;
  }
  co_await engine.shutdown(generous);
}

Foreign wait_in_barrier(tutti::Group group, bool& resumed) {
  co_await group.barrier();
  resumed = true;
}

asio::awaitable<void> sum_ranks(tutti::Group group) {
  std::array sum{group.rank() + 1};
  co_await group.all_reduce(sum);
  CHECK(sum[0] == group.size() * (group.size() + 1) / 2);
}

asio::awaitable<void> lose_rank_1(World& world, tutti::Group group, bool freezes) {
  co_await group.barrier()(asio::as_tuple(asio::deferred));
  if (group.rank() == 1) {
    freezes ? world.freeze(1) : world.kill(1);
    asio::steady_timer timer(co_await asio::this_coro::executor, 10min);
    co_await timer.async_wait();
  }
  const auto outcome = co_await group.barrier()(asio::as_tuple(asio::deferred));
  CHECK_ERROR(std::get<0>(outcome), freezes ? Errc::peer_frozen : Errc::peer_died, "rank 1");
  const tutti::Group rest = co_await group.recover();
  CHECK(rest.size() == 3);
  co_await sum_ranks(rest);
}

asio::awaitable<void> throw_on_rank_2(tutti::Group group) {
  if (group.rank() == 2) throw std::logic_error("rank 2 is unhappy");
  co_await group.barrier();
}

/// How many of this process's descriptors are TCP sockets.
int count_tcp_sockets() {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    int domain = 0;
    socklen_t size = sizeof domain;
    ::getsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_DOMAIN, &domain, &size);
    count += domain == AF_INET || domain == AF_INET6 ? 1 : 0;
  }
  return count;
}

}  // namespace

TEST_SUITE("local") {
  TEST_CASE("a World of any size runs a body on all ranks, and opens no port") {
    for (const int size : {1, 3, 70}) {
      const int before = count_tcp_sockets();
      World world(size, {.liveness_timeout = generous});
      world.run(sum_ranks);
      world.run(sum_ranks);
      CHECK((world.size() == size && world[size - 1].rank() == size - 1));
      CHECK(count_tcp_sockets() <= before);
      CHECK_THROWS_WITH_AS(world.kill(size), doctest::Contains("there is no rank"), tutti::Error);
    }
    CHECK_THROWS_WITH_AS(World(0), doctest::Contains("size is 0"), tutti::Error);
  }

  TEST_CASE("a World's rank can be killed or frozen from a body, and the others recover") {
    for (const bool freezes : {false, true}) {
      World world(4);
      world.run([&](tutti::Group group) { return lose_rank_1(world, group, freezes); });
    }
  }

  TEST_CASE("a World's rank can be killed, frozen and thawed from the test's thread") {
    World world(3, {.liveness_timeout = generous});
    world.freeze(2);
    const std::array barriers{world[0].barrier(), world[1].barrier()};
    world.thaw(2);
    CHECK_OK(result(world[2].barrier()));
    for (const tutti::Work& barrier : barriers) CHECK_OK(result(barrier));

    const tutti::Work pending = world[0].barrier();
    world.freeze(1);
    world.kill(1);
    CHECK_ERROR(result(pending), Errc::peer_died, "rank 1");
    CHECK_ERROR(result(world[1].barrier()), Errc::aborted, "killed by the test");
  }

  TEST_CASE("a rank that is thawed too late finds that it has been evicted") {
    World world(3, {.liveness_timeout = 1s});
    world.freeze(2);
    CHECK(culprits(result(world[0].barrier())) == std::vector{2});
    world.thaw(2);
    CHECK_ERROR(result(world[2].failed()), Errc::peer_frozen, "evicted");
  }

  TEST_CASE("the first exception of a World's body comes out of run") {
    World world(3);
    CHECK_THROWS_WITH_AS(world.run(throw_on_rank_2), "rank 2 is unhappy", std::logic_error);
  }

  TEST_CASE("a coroutine that is not Asio's awaits temporaries, named works, values and errors") {
    asio::io_context context;
    tutti::Engine engine(context.get_executor());
    int received = 0;
    tutti::Error failure;
    const Foreign task = use_from_outside(engine, received, failure);
    context.run();
    CHECK((task.done() && received == 42));
    CHECK_ERROR(failure, Errc::timed_out, "recv");
  }

  TEST_CASE("destroying such a coroutine as it waits drops its work, and never resumes it") {
    const World world(2);
    bool resumed = false;
    CHECK(!wait_in_barrier(world[0], resumed).done());
    CHECK_ERROR(result(world[1].failed()), Errc::abandoned, "rank 0");
    asio::post(world.engine(0).get_executor(), asio::use_future).get();
    CHECK(!resumed);
  }
}

}  // namespace test
