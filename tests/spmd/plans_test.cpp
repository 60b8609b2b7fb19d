#include <array>

#include "support/clocks.hpp"
#include "support/spmd.hpp"

namespace test {

TEST_SUITE("depth") {
  TEST_CASE("a plan runs its batch at each start, on what the buffers hold then") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      const auto size = static_cast<std::size_t>(r.size);
      const Ints sum = r.ints(100, -1);
      const Ints own = r.ints(3, -1);
      const Ints passed = r.ints(3, -1);
      const Ints gathered = r.ints(3 * size, -1);
      const Ints swapped = r.ints(size, -1);
      const std::vector<std::size_t> counts(size, 3);
      const tutti::Stream stream = r.gpu->make_stream();
      const tutti::Plan plan = co_await r.world.batch()
                                   .all_reduce(sum, {.op = tutti::Op::premul_sum, .scale = 2})
                                   .all_gather_v(own, gathered, {counts})
                                   .all_to_all(swapped, swapped)
                                   .send(own, r.next())
                                   .recv(passed, r.previous())
                                   .plan();
      CHECK(passed.all(-1));
      for (int round = 0; round < 4; ++round) {
        sum.fill(round);
        own.fill(r.rank + round);
        swapped.fill(r.rank + round);
        const tutti::Work work = round % 2 == 0 ? plan.start() : plan.start({.on = stream});
        co_await work.wait();
        CHECK(std::cmp_equal(work.number(), (3 * round) + 1));
        CHECK((sum.all(2 * round * r.size) && passed.all(r.previous() + round)));
        CHECK(gathered.values().back() == r.size - 1 + round);
        CHECK(swapped.values().front() == round);
        CHECK(work.received().peer == r.previous());
      }
    });
  }

  TEST_CASE("a plan lives until its last work, and holds up no shutdown") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      auto owner = std::make_shared<int>();
      const std::weak_ptr watch = owner;
      const tutti::Batch batch = r.world.batch();
      batch.all_reduce(value.part(0, 4).owned_by(std::move(owner)));
      tutti::Plan plan = co_await batch.plan();
      const tutti::Plan kept = co_await r.world.batch().all_reduce(value).plan();
      co_await plan.start();
      const auto release = r.gpu->hold(stream);
      for (int i = 0; i < 3; ++i) plan.start({.after = stream}).detach();
      plan = {};
      co_await pause(20ms);
      CHECK(!watch.expired());
      release();
      co_await r.world.flush();
      CHECK(value.all(r.size * r.size * r.size * r.size));
      const std::function<bool()> dropped = [&] { return watch.expired(); };
      const bool came = co_await comes_true(dropped);
      CHECK(came);

      const tutti::ShutdownReport report = co_await r.world.shutdown(generous);
      CHECK(report.reclaimed());
      CHECK_ERROR(co_await outcome(kept.start()), Errc::closed, "shut down");
    });
  }

  TEST_CASE("a plan has deadlines, both to be made and to run") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const Ints value = r.ints(4, 1);
      const tutti::Group group = co_await r.world.split(0, 0);
      const tutti::Group other = co_await r.world.split(0, 0);
      const tutti::Plan plan = co_await group.batch().all_reduce(value).plan();
      co_await plan.start();
      co_await r.meet();
      if (r.rank == 0) {
        const tutti::Error error = co_await outcome(plan.start({.timeout = 30ms}));
        CHECK(error.code() == Errc::timed_out);
        CHECK(error.buffers_released());
        CHECK_HAS(error.what(), "rank 1 never issued it");
        CHECK_ERROR(co_await outcome(other.batch().recv(value, 1).plan({.timeout = 30ms})),
                    Errc::timed_out, "in plan");
      }
      co_await r.meet();
    });
  }

  TEST_CASE("a plan of messages that one rank starts late names that rank alone") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, r.rank);
      const Ints value = r.ints(4, r.rank);
      const tutti::Batch batch = group.batch();
      r.rank == 0 ? batch.recv(value, 1) : batch.send(value, 0);
      const tutti::Plan plan = co_await batch.plan();
      co_await plan.start();
      CHECK(value.all(1));
      co_await r.meet();
      if (r.rank == 1) co_return;
      const tutti::Error error = co_await outcome(plan.start({.timeout = 30ms}));
      check_timeout(error, {1}, {"replay #2 from rank 1"});
    });
  }

  TEST_CASE("ranks that start different plans get a mismatch") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Plan most =
          co_await r.world.batch().all_reduce(value, {.op = tutti::Op::max}).plan();
      const tutti::Plan least =
          co_await r.world.batch().all_reduce(value, {.op = tutti::Op::min}).plan();
      (r.rank == 0 ? most : least).start().detach();
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::mismatch,
                  "all_reduce #1 (4 int32, min)");
    });
  }

  TEST_CASE("a plan that makes no sense is refused") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      std::array host{1};
      const Ints value = r.ints(4, 1);
      const tutti::Batch batch = r.world.batch();
      CHECK_ERROR(co_await outcome(batch.all_reduce(host).plan()), Errc::invalid_argument,
                  "device memory");
      CHECK_ERROR(co_await outcome(batch.all_reduce(value).start({.op = tutti::Op::max})),
                  Errc::invalid_argument, "each of its operations");
      CHECK_ERROR(co_await outcome(tutti::Plan().start()), Errc::closed, "empty");
      if (r.gpu == nullptr) co_return;
      CHECK_ERROR(co_await outcome(batch.all_reduce(value).plan({.on = nullptr})),
                  Errc::invalid_argument, "its start()");
      CHECK_ERROR(co_await outcome(batch.send(value, 0).plan()), Errc::invalid_argument,
                  "one batch");
      const tutti::Plan empty = co_await batch.plan();
      co_await empty.start();
    });
  }
}

}  // namespace test
