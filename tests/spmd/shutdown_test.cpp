#include <array>

#include "support/spmd.hpp"

namespace test {
namespace {

/// Counts the ticks of a 1 ms timer, and the longest gap between two.
class ExecutorProbe {
 public:
  explicit ExecutorProbe(const asio::any_io_executor& executor) : timer_(executor) { tick(); }
  [[nodiscard]] Clock::duration longest_gap() const {
    return std::max(longest_, Clock::now() - last_);
  }

 private:
  void tick() {
    longest_ = longest_gap();
    last_ = Clock::now();
    timer_.expires_after(1ms);
    timer_.async_wait([this, alive = std::weak_ptr(alive_)](std::error_code) {
      if (!alive.expired()) tick();
    });
  }

  std::shared_ptr<int> alive_ = std::make_shared<int>();
  asio::steady_timer timer_;
  Clock::time_point last_ = Clock::now();
  Clock::duration longest_{};
};

}  // namespace

TEST_SUITE("ending") {
  TEST_CASE("shutdown lets 100 large operations finish, with right results") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      std::vector<Ints> values;
      std::vector<tutti::Work> works;
      values.reserve(100);
      works.reserve(100);
      for (int i = 0; i < 100; ++i) values.push_back(r.ints(262144, i + r.rank + 1));
      for (const Ints& value : values) works.push_back(r.world.all_reduce(value));
      const auto shutdown = r.engine.shutdown(6 * generous);
      CHECK_ERROR(co_await outcome(r.world.barrier()), Errc::closed, "shut down");
      const tutti::ShutdownReport report = co_await shutdown.wait();
      CHECK(report.clean());
      CHECK(report.reclaimed());
      for (const tutti::Work& work : works) CHECK_OK(co_await outcome_of(work));
      for (int i = 0; const Ints& value : values)
        CHECK(value.all((r.size * i++) + r.sum_of_ranks()));
      CHECK(r.log.text().empty());
    });
  }

  TEST_CASE("shutdown cuts off an unmatched operation at its timeout, and lists it") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      std::array message{0};
      co_await r.world.all_reduce(value);
      if (r.rank == 0) {
        const tutti::Work unmatched = r.world.all_reduce(value, {.label = "orphan"});
        const tutti::Work listening = r.world.recv(message, 1, {.timeout = tutti::no_deadline});
        const auto start = Clock::now();
        const tutti::ShutdownReport report = co_await r.engine.shutdown(300ms);
        CHECK(Clock::now() - start >= 300ms);
        CHECK(Clock::now() - start < generous);
        REQUIRE(report.cut_off().size() == 1);
        CHECK_ERROR(report.cut_off()[0], Errc::aborted, "all_reduce #2 [orphan]");
        CHECK(unmatched.done());
        CHECK_ERROR(co_await outcome_of(listening), Errc::closed, "shut down");
      }
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::aborted,
                  "shut down before all_reduce #2");
    });
  }

  TEST_CASE("shutdown is local: peers finish what the rank took part in, and only the rest fails") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      const Ints value = r.ints(1000, r.rank + 1);
      std::array message{r.rank};
      co_await r.world.all_reduce(value);
      if (r.rank == 0) {
        co_await r.world.send(message, 1);
        const tutti::ShutdownReport report = co_await r.engine.shutdown(generous);
        CHECK(report.clean());
      }
      co_await r.meet();
      CHECK(value.all(r.sum_of_ranks()));
      if (r.rank == 0) co_return;
      CHECK_ERROR(co_await outcome(r.world.barrier()), Errc::peer_left, "rank 0 (host");
      CHECK_ERROR(co_await outcome(r.world.all_reduce(value)), Errc::peer_left, "has left");
      CHECK_ERROR(co_await outcome(r.world.send(message, 0)), Errc::peer_left, "has left");
      if (r.rank == 1) {
        co_await r.world.recv(message, 0);
        CHECK(message[0] == 0);
      }
      CHECK_ERROR(co_await outcome(r.world.recv(message, 0)), Errc::peer_left, "has left");
      if (r.rank == 2) co_await r.world.send(message, 3);
      if (r.rank == 3) co_await r.world.recv(message, 2);
      CHECK_OK(r.world.error());
    });
  }

  TEST_CASE("a pending work that needs a rank that leaves gets peer_left") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(1000, 1);
      co_await r.world.all_reduce(value);
      tutti::Work work;
      if (r.rank == 1) work = r.world.all_reduce(value);
      co_await r.meet();
      if (r.rank == 0) co_await r.world.shutdown(generous);
      if (r.rank == 1)
        CHECK_ERROR(co_await outcome_of(work), Errc::peer_left, "all_reduce #2 on 'world': rank 0");
    });
  }

  TEST_CASE("a child's shutdown leaves its parent working, and a parent's its child") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const tutti::Group first = co_await r.world.split(0, 0);
      const tutti::Group second = co_await r.world.split(0, 0);
      const Ints value = r.ints(10, 1);
      const tutti::ShutdownReport report = co_await first.shutdown(generous);
      CHECK(report.clean());
      CHECK(report.reclaimed());
      CHECK_ERROR(co_await outcome(first.all_reduce(value)), Errc::closed, "shut down");
      co_await r.world.all_reduce(value);
      co_await r.world.shutdown(generous);
      co_await second.all_reduce(value);
      CHECK(value.all(4));
    });
  }

  TEST_CASE("shutdowns and aborts may repeat and race") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      const tutti::Work stuck =
          r.world.batch().recv(value.part(0, 1), r.next()).all_reduce(value.part(1, 9)).start();
      const auto of_group = r.world.shutdown(10min);
      const auto of_engine = r.engine.shutdown(10min);
      co_await r.meet();
      const std::jthread one([&] { r.world.abort("now"); });
      const std::jthread two([&] { r.engine.abort("now"); });
      const tutti::ShutdownReport a = co_await of_group.wait();
      const tutti::ShutdownReport b = co_await of_engine.wait();
      const tutti::ShutdownReport c = co_await r.world.shutdown(0s);
      CHECK((a.cut_off().size() == 1 && b.cut_off().size() == 1 && c.cut_off().size() == 1));
      CHECK_ERROR(co_await outcome_of(stuck), Errc::aborted, "aborted: now");
    });
  }

  TEST_CASE(
      "a timer keeps ticking through join, a first send, abort and shutdown with a late peer") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      // A step that waited on the loop would leave a gap as long as the peer is late.
      const auto late =
          std::getenv("TUTTI_TEST_BACKEND") != nullptr ? 5s : 1s;  // NOLINT(concurrency-mt-unsafe)
      const Ints value = r.ints(1000000, 1);
      const ExecutorProbe executor_probe(r.engine.get_executor());
      if (r.rank == 1) co_await pause(late);
      const tutti::Group twin = co_await r.engine.join(r.join_options);
      if (r.rank == 1) co_await pause(late);
      tutti::Work talk = r.rank == 0 ? r.world.send(value, 1) : r.world.recv(value, 0);
      co_await talk.wait();
      if (r.rank == 0) {
        talk = twin.all_reduce(value);
        co_await pause(50ms);
        twin.abort("enough");
        co_await outcome_of(talk);
        talk = r.world.all_reduce(value);
        co_await r.engine.shutdown(late);
      }
      co_await r.meet();
      MESSAGE("longest gap between ticks: ", executor_probe.longest_gap() / 1us, " us");
      CHECK(executor_probe.longest_gap() < std::chrono::duration<double>(late) * 0.8);
    });
  }
}

}  // namespace test
