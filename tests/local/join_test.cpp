#include <pthread.h>

#include <array>
#include <atomic>
#include <csignal>
#include <future>

#include "support/cluster.hpp"
#include "support/meeting.hpp"

namespace test {

namespace os = tutti::os;

TEST_SUITE("local") {
  TEST_CASE("a join that times out lists the absent ranks, and a retry works") {
    Cluster cluster(4, false);
    const auto patient = cluster.start_join(2, 3 * generous);
    const tutti::Error error = result(cluster.start_join(0, 3s));
    check_timeout(error, {1, 3}, {"ranks 1, 3 of 4 have not come"});
    const std::array others{cluster.start_join(0), cluster.start_join(1), cluster.start_join(3)};
    CHECK(patient.sync().rank() == 2);
    for (const auto& join : others) CHECK(join.sync().size() == 4);
  }

  TEST_CASE("a join names a store that is not there, and can be cancelled or dropped") {
    Cluster cluster(2, false);
    CHECK_ERROR(result(cluster.start_join(1, 300ms)), Errc::timed_out, cluster.port().address());
    const auto cancelled = cluster.start_join(1);
    cancelled.cancel();
    CHECK_ERROR(result(cancelled), Errc::cancelled, "cancelled join");
    cluster.join();
    cluster.warm_up();
    std::ignore = cluster.start_join(0, 10min);
    CHECK(cluster[0].engine.shutdown(10min).sync().clean());
  }

  TEST_CASE("transports that exclude each other fail the join on both ranks") {
    Cluster cluster(2, false);
    const std::string address = cluster.port().address();
    const auto join = [&](int rank, tutti::HostTransport transport) {
      return cluster[rank].engine.join(
          {.rank = rank, .size = 2, .address = address, .transport = transport});
    };
    for (const auto& each :
         std::array{join(0, tutti::HostTransport::tcp), join(1, tutti::HostTransport::shm)}) {
      CHECK_ERROR(result(each), Errc::invalid_argument, "has the transport tcp");
    }
  }

  TEST_CASE("a port that is taken fails at once") {
    const os::UniqueFd taken = os::listen_on(os::loopback);
    const std::string address = os::local_endpoint(taken).to_string();
    tutti::Engine engine(tutti::own_thread);
    CHECK_ERROR(result(engine.join({.rank = 0, .size = 2, .address = address})),
                Errc::network_error, "choose a free port");
  }

  TEST_CASE("a signal does not make an idle socket look ready") {
    struct sigaction action{};
    struct sigaction before{};
    action.sa_handler = [](int) {};
    ::sigaction(SIGURG, &action, &before);
    std::atomic<bool> over = false;
    std::thread pest([&over, waiter = ::pthread_self()] {
      for (; !over; std::this_thread::sleep_for(1ms)) ::pthread_kill(waiter, SIGURG);
    });
    CHECK(!os::wait_until_ready(os::listen_on(os::loopback), true,
                                tutti::core::Clock::now() + 100ms));
    over = true;
    pest.join();
    ::sigaction(SIGURG, &before, nullptr);
  }

  TEST_CASE("ranks that disagree on the job are told so") {
    Cluster cluster(3, false);
    const std::string address = cluster.port().address();
    const auto host = cluster.start_join(0);
    SUBCASE("in its size") {
      CHECK_ERROR(result(cluster[1].engine.join({.rank = 1, .size = 2, .address = address})),
                  Errc::mismatch, "expects 2");
    }
    SUBCASE("in who is which rank") {
      const auto twin = cluster.start_join(1);
      CHECK_ERROR(result(cluster[2].engine.join({.rank = 1, .size = 3, .address = address})),
                  Errc::mismatch, "both rank 1");
    }
  }

  TEST_CASE("an engine joins several jobs, by name too, and a late peer does not hold its loop") {
    Cluster cluster(2, false);
    const std::string by_name = "localhost:" + std::to_string(cluster.port().endpoint().port);
    const auto early = cluster[0].engine.join({.rank = 0, .size = 2, .address = by_name});
    for (int tick = 0; tick < 20; ++tick) {
      asio::steady_timer timer(cluster[0].engine.get_executor(), 1ms);
      timer.async_wait(asio::use_future).get();
    }
    CHECK(!early.done());
    const tutti::Group first =
        cluster[1].engine.join({.rank = 1, .size = 2, .address = by_name}).sync();
    early.sync().abort("only this job");
    cluster.join();
    cluster.warm_up();
    CHECK_ERROR(result(first.failed()), Errc::aborted, "only this job");
    CHECK(cluster[1].world.local_rank() == 1);
  }

  TEST_CASE("a split whose exchange fails on some ranks only ends on the others too") {
    Cluster cluster(2, false);
    cluster.join();
    cluster.warm_up();
    std::promise<void> release;
    std::promise<tutti::BasicWork<tutti::Group>> started;
    // Rank 0 sends its color, and does not get to read the other's.
    asio::post(cluster[0].engine.get_executor(), [&, released = release.get_future()] {
      started.set_value(cluster[0].world.split(0, 0));
      released.wait();
    });
    const auto slow = started.get_future().get();
    const auto quick = cluster[1].world.split(0, 0);
    std::this_thread::sleep_for(300ms);
    cluster[0].world.abort("halfway");
    release.set_value();
    CHECK_ERROR(result(slow), Errc::aborted, "halfway");
    REQUIRE(eventually([&] { return quick.done(); }));
    CHECK_ERROR(result(quick), Errc::aborted, "halfway");
  }

  TEST_CASE("an abort during the meeting reaches those who wait") {
    Cluster cluster(4, false);
    const auto host = cluster.start_join(0);
    const auto guest = cluster.start_join(1);
    await_two_of_four(cluster.port());
    cluster[1].engine.abort("no data");
    CHECK_ERROR(result(guest), Errc::aborted, "no data");
    CHECK_ERROR(result(host), Errc::aborted, "rank 1 aborted: no data");
    CHECK_ERROR(result(cluster.start_join(1)), Errc::aborted, "no data");
  }
}

}  // namespace test
