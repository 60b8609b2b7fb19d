// Deadlines, cancellation, dropped works and aborts.

#include <array>
#include <random>

#include "support/asio_extras.hpp"
#include "support/clocks.hpp"
#include "support/spmd.hpp"
#include "support/variable.hpp"

namespace test {
namespace {

using namespace asio::experimental::awaitable_operators;

/// Connects the path, so that the next all-reduce of `value` reaches the GPU without its peers.
tutti::Work warm_up(const Rank& r, const Ints& value) { return r.world.all_reduce(value); }

Task expect_failure(const Rank& r, Errc code, std::string words, int culprit) {
  const tutti::Error error = co_await outcome(r.world.failed());
  CHECK_ERROR(error, code, words);
  CHECK(culprits(error) == std::vector{culprit});
}

}  // namespace

TEST_SUITE("ending") {
  TEST_CASE("a deadline fails the group on every rank, and later calls leave their buffers alone") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      const Ints value = r.ints(100000, 0);
      const Ints sentinel = r.ints(100000, 77);
      co_await warm_up(r, value);
      co_await r.meet();
      if (r.rank != 1) {
        const tutti::Timeout timeout = r.rank == 0 ? tutti::Timeout(200ms) : tutti::Timeout();
        const tutti::Work work = r.world.all_reduce(value, {.timeout = timeout, .label = "loss"});
        CHECK_ERROR(co_await outcome_of(work), Errc::timed_out,
                    "all_reduce #2 [loss] on 'world': rank 0 timed out after 200 ms");
        co_await until_released(work);
      }
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::timed_out, "rank 0 timed out");
      CHECK_ERROR(co_await outcome(r.world.all_reduce(value, sentinel)), Errc::timed_out,
                  "rank 0 timed out");
      CHECK_ERROR(r.world.error(), Errc::timed_out, "'world' has failed");
      CHECK(sentinel.all(77));
    });
  }

  TEST_CASE("a deadline frees a launch that is stuck connecting, on the caller's thread too") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, 0);
      const Ints value = r.ints(1000, 0);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await r.meet();
      if (r.rank == 0) {
        const tutti::Error own =
            co_await outcome(group.recv(value, 1, {.on = stream, .timeout = 30ms}));
        CHECK(own.code() == Errc::timed_out);
        CHECK_HAS(own.what(), "launch is stuck in NCCL");
      }
      const tutti::Error error = co_await outcome(group.failed());
      CHECK(error.code() == Errc::timed_out);
      co_await group.shutdown(generous);
      CHECK_HAS(error.what(), "waiting for rank 1");
    });
  }

  TEST_CASE("a loop that is stuck in cudaFree behind a dead collective is freed at the deadline") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(1000, 0);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await warm_up(r, value);
      if (r.rank == 1) co_return;
      const tutti::Work work = r.world.all_reduce(value, {.on = stream, .timeout = 300ms});
      r.gpu->free_something();
      CHECK_ERROR(co_await outcome_of(work), Errc::timed_out, "its executor has been blocked");
    });
  }

  TEST_CASE("a work that finished while the loop was busy is not late") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, 0);
      const Ints value = r.ints(1000, 0);
      co_await group.all_reduce(value);
      const tutti::Work work = group.all_reduce(value, {.on = nullptr, .timeout = 50ms});
      std::this_thread::sleep_for(1200ms);  // 120 ms on the engine's clock.
      CHECK_OK(co_await outcome_of(work));
    });
  }

  TEST_CASE("abort reaches every rank with its reason, and no stopped work reports success") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      const Ints value = r.ints(500000, 0);
      co_await warm_up(r, value);
      std::array<tutti::Work, 3> works;
      for (std::size_t i = 0; i < works.size() && r.rank != 1; ++i)
        works[i] = r.world.all_reduce(value);
      co_await r.meet();
      if (r.rank == 1) std::jthread([&] { r.world.abort("bad batch"); }).join();
      co_await expect_failure(r, Errc::aborted, "aborted: bad batch", 1);
      r.world.abort("second thoughts");
      for (std::size_t i = 0; i < works.size() && r.rank != 1; ++i) {
        CHECK_ERROR(co_await outcome_of(works[i]), Errc::aborted, "aborted: bad batch");
      }
      CHECK_ERROR(co_await outcome(r.world.flush()), Errc::aborted, "bad batch");
    });
  }

  TEST_CASE("groups without the culprit carry on") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const tutti::Group pair = co_await r.world.split(r.rank / 2, 0);
      const Ints value = r.ints(10, 1);
      co_await r.meet();
      if (r.rank == 3) pair.abort("only this pair");
      if (r.rank >= 2)
        CHECK_ERROR(co_await outcome(pair.failed()), Errc::aborted, "only this pair");
      co_await r.world.all_reduce(value);
      co_await r.meet();
      if (r.rank == 3) r.world.abort("the parent");
      co_await outcome(r.world.failed());
      if (r.rank >= 2) co_return;
      value.fill(1);
      co_await pair.all_reduce(value);
      CHECK(value.all(2));
    });
  }

  TEST_CASE("cancelling a wait on a named work ends only that wait") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      if (r.rank == 1) co_await r.meet();
      const tutti::Work work = r.world.all_reduce(value);
      if (r.rank == 0) {
        const auto waited =
            co_await work.wait(asio::cancel_after(10ms, asio::as_tuple(asio::deferred)));
        CHECK_ERROR(std::get<0>(waited), Errc::cancelled, "the work itself goes on");
        const auto winner = co_await (work.wait(asio::use_awaitable) || pause(400ms));
        CHECK(winner.index() == 1);
        co_await r.meet();
      }
      co_await work.wait();
      CHECK(value.all(2));
    });
  }

  TEST_CASE("a cancelled work that finishes within its grace succeeds") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const tutti::Group patient = co_await r.world.split(0, 0, {.cancel_grace = generous});
      const Ints value = r.ints(10, 1);
      if (r.rank == 1) co_await r.meet();
      const tutti::Work work = patient.all_reduce(value);
      work.cancel();
      if (r.rank == 0) co_await r.meet();
      CHECK_OK(co_await outcome_of(work));
      CHECK(value.all(2));
    });
  }

  TEST_CASE("a cancelled await that outlasts its grace fails the group, naming who cancelled") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      if (r.rank == 1) {
        const auto waited = co_await r.world.all_reduce(value)(
            asio::cancel_after(10ms, asio::as_tuple(asio::deferred)));
        CHECK_ERROR(std::get<0>(waited), Errc::cancelled, "cancelled all_reduce #1");
      }
      co_await expect_failure(r, Errc::cancelled, "cancelled all_reduce #1", 1);
    });
  }

  TEST_CASE("dropping a pending work fails the group, and its buffer is not touched again") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      auto value = std::make_unique<Ints>(r.ints(8000000, 1));
      // It cannot finish, since nobody answers the recv, but the rest of it is under way.
      tutti::Work work = r.world.batch()
                             .all_reduce(value->part(1, 7999999))
                             .recv(value->part(0, 1), r.next())
                             .start();
      co_await r.meet();
      if (r.rank == 0) {
        work = {};
        value.reset();
      } else {
        CHECK_ERROR(co_await outcome_of(work), Errc::abandoned, "dropped batch of 2 from");
      }
      co_await expect_failure(r, Errc::abandoned, "ending_test.cpp:", 0);
    });
  }

  // TUTTI_TEST_DROPS says how often.
  TEST_CASE("a frame that drops a work and frees its device memory leaves the context alive") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const std::string asked = variable("TUTTI_TEST_DROPS");
      std::mt19937 random(doctest::getContextOptions()->rand_seed);
      const Ints proof = r.ints(1, 1);
      for (unsigned trial = 0; trial < (asked.empty() ? 3 : std::stoul(asked)); ++trial) {
        const tutti::Group group = co_await r.world.split(0, r.rank);
        const Ints value = r.ints(8000000, 1);
        // Before, during and after the launch, which has to connect.
        const auto delay = 1us * (random() % (2U << (random() % 17)));
        co_await r.meet();
        tutti::Work work = group.batch()
                               .all_reduce(value.part(1, 7999999))
                               .recv(value.part(0, 1), r.next())
                               .start();
        if (r.rank == 0) {
          std::this_thread::sleep_for(delay);
          work = {};
        } else {
          CHECK((co_await outcome_of(work)).code() == Errc::abandoned);
        }
        r.gpu->free(value.data());
        CHECK((co_await outcome(group.failed())).code() == Errc::abandoned);
        co_await group.shutdown(generous);
        proof.fill(1);
        co_await r.world.all_reduce(proof);
        CHECK(proof.all(2));
      }
    });
  }

  TEST_CASE("an unmatched host recv is withdrawn, and loses no message") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::array message{42};
      if (r.rank == 1) {
        message[0] = 0;
        CHECK_ERROR(co_await outcome(r.world.recv(message, 0, {.timeout = 5ms})), Errc::timed_out,
                    "after 5 ms");
        const tutti::Work cancelled = r.world.recv(message, tutti::any_peer);
        cancelled.cancel();
        CHECK(cancelled.done());
        CHECK_ERROR(co_await outcome_of(cancelled), Errc::cancelled, "from any rank");
        std::ignore = r.world.recv(message, 0);
      }
      co_await r.world.barrier();
      tutti::Work talk = r.rank == 0 ? r.world.send(message, 1) : r.world.recv(message, 0);
      co_await talk.wait();
      CHECK(message[0] == 42);
    });
  }

  TEST_CASE("two large sends that wait for each other time out as a wait cycle") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, r.rank);
      const Ints large = r.ints(std::size_t{16} << 20U, 1);
      co_await group.send(large.part(0, 1), r.next());
      co_await group.recv(large.part(1, 1), r.next());
      const tutti::Error error = co_await outcome(group.send(large, r.next(), {.timeout = 100ms}));
      CHECK(error.code() == Errc::timed_out);
      co_await group.shutdown(generous);
      CHECK_HAS(error.what(), "a wait cycle");
    });
  }

  TEST_CASE("device operations of two groups in different orders are diagnosed") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, 0);
      const tutti::Group twin = co_await r.world.split(0, 0, {.name = "twin"});
      const Ints a = r.ints(10, 1);
      const Ints b = r.ints(10, 1);
      co_await r.meet();
      const tutti::Work first = (r.rank == 0 ? group : twin).all_reduce(a, {.timeout = 100ms});
      const tutti::Work second = (r.rank == 0 ? twin : group).all_reduce(b, {.timeout = 100ms});
      const tutti::Error one = co_await outcome_of(first);
      const tutti::Error two = co_await outcome_of(second);
      // The end of one group frees the other's launch, which may then finish in time.
      CHECK_MESSAGE((one ? one.code() == Errc::timed_out : a.all(2)), std::string(one.what()));
      CHECK_MESSAGE((two ? two.code() == Errc::timed_out : b.all(2)), std::string(two.what()));
      co_await group.shutdown(generous);
      co_await twin.shutdown(generous);
      // Whichever deadline comes first finds the other group's work still pending.
      CHECK_HAS(std::string(one.what()) + two.what(), "different groups in the same order");
    });
  }

  TEST_CASE("a work behind a failed one on the same stream fails too, in either order of aborts") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const tutti::Group alone = co_await r.world.split(r.rank, 0, {.name = "alone"});
      const tutti::Group twin = co_await r.world.split(0, 0, {.name = "twin"});
      const Ints value = r.ints(10, 1);
      const Ints copy = r.ints(10, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await r.world.connect();
      co_await twin.connect();
      co_await alone.all_reduce(value, copy);
      co_await r.meet();
      if (r.rank == 1) co_return;
      const tutti::Work stuck = r.world.recv(value, 1, {.on = stream});
      const tutti::Work behind = twin.send(value, 1, {.on = stream});
      const tutti::Work innocent = alone.all_reduce(value, copy, {.after = stream});
      twin.abort("the later one first");
      r.world.abort("then the earlier one");
      CHECK_ERROR(co_await outcome_of(behind), Errc::aborted, "the later one first");
      CHECK_ERROR(co_await outcome_of(stuck), Errc::aborted, "then the earlier one");
      CHECK_ERROR(co_await outcome_of(innocent), Errc::aborted, "behind a failed work");
      co_await until_released(stuck);
      co_await until_released(behind);
    });
  }

  TEST_CASE("a work behind a kernel that will not end keeps its deadline, and its owner") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      auto value = std::make_shared<Ints>(r.ints(10, 1));
      const std::weak_ptr<Ints> watch = value;
      const tutti::Stream stream = r.gpu->make_stream();
      co_await warm_up(r, *value);
      const auto release = r.gpu->hold(stream);
      const tutti::Work work =
          r.world.all_reduce(value->part(0, 10).owned_by(value), {.on = stream, .timeout = 50ms});
      value.reset();
      const tutti::Error error = co_await outcome_of(work);
      CHECK_ERROR(error, Errc::timed_out, "has not released its buffers");
      CHECK(!error.buffers_released());
      CHECK(!work.released());
      CHECK(!watch.expired());
      release();
      const std::function<bool()> dropped = [&] { return watch.expired(); };
      const bool came = co_await comes_true(dropped);
      CHECK(came);
      CHECK(work.released());
    });
  }
}

}  // namespace test
