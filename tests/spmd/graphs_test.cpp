#include <atomic>

#include "support/clocks.hpp"
#include "support/folder.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

/// A graph that copies `source` to `value`, sums that over the group, and copies it to `result`.
struct Step {
  Step(const Rank& r, const tutti::Group& group)
      : source(r.ints(256, 0)),
        value(r.ints(256, 0)),
        result(r.ints(256, -1)),
        stream(r.gpu->make_stream()),
        graph(*r.gpu, stream, [&] {
          r.gpu->copy_async(value.data(), source.data(), value.bytes(), stream);
          inert = group.all_reduce(value, {.on = stream});
          r.gpu->copy_async(result.data(), value.data(), value.bytes(), stream);
          capture = group.capture(stream);
        }) {}

  [[nodiscard]] tutti::Work replay(tutti::Timeout timeout = {}) const {
    return capture.replay(graph.executable, {.on = stream, .timeout = timeout, .label = "step"});
  }

  Ints source;
  Ints value;
  Ints result;
  tutti::Stream stream;
  tutti::Work inert;
  tutti::Capture capture;
  Graph graph;
};

/// A graph with a sum over each of two groups, one after the other.
struct TwoGroups {
  TwoGroups(const Rank& r, const tutti::Group& first, const tutti::Group& second)
      : value(r.ints(8, 1)), stream(r.gpu->make_stream()), graph(*r.gpu, stream, [&] {
          capture = first.capture(stream);
          first.all_reduce(value, {.on = stream}).detach();
          second.all_reduce(value, {.on = stream}).detach();
        }) {}

  Ints value;
  tutti::Stream stream;
  tutti::Capture capture;
  Graph graph;
};

std::uint64_t successes(const tutti::Engine& engine, std::string_view operation) {
  std::uint64_t count = 0;
  for (const tutti::OperationMetrics& row : engine.metrics().operations) {
    if (row.operation == operation) count += row.succeeded;
  }
  return count;
}

}  // namespace

TEST_SUITE("depth") {
  TEST_CASE("a captured work is inert, and each replay is a work in the group's order") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      const Step step(r, r.world);
      CHECK((step.inert.done() && step.inert.number() == 0));
      CHECK_OK(co_await outcome_of(step.inert));
      CHECK_ERROR(co_await outcome(step.inert.ordered_before(step.stream)), Errc::invalid_argument,
                  "captured");
      CHECK(step.result.all(-1));
      for (int round = 1; round <= 3; ++round) {
        step.source.fill(round * (r.rank + 1));
        const tutti::Work work =
            round == 2 ? step.capture.replay(step.graph.executable) : step.replay();
        co_await work.wait();
        CHECK(std::cmp_equal(work.number(), round));
        CHECK(step.result.all(round * r.sum_of_ranks()));
      }
      CHECK((successes(r.engine, "replay") == 3 && successes(r.engine, "all_reduce") == 0));

      step.source.fill(1);
      r.gpu->launch(step.graph.executable, step.stream);
      co_await r.engine.stream_done(step.stream);
      CHECK(step.result.all(r.size));
      const tutti::Work plain = r.world.all_reduce(step.value);
      co_await plain.wait();
      CHECK((plain.number() == 4 && step.value.all(r.size * r.size)));
    });
  }

  TEST_CASE("a replay that a peer does not make times out, names that peer, and is recorded") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const tutti::Group group = co_await r.world.split(0, 0);
      const Step step(r, group);
      co_await step.replay();
      co_await r.meet();
      const tutti::Work work = r.rank == 0 ? step.replay(300ms) : group.failed();
      const tutti::Error error = co_await outcome_of(work);
      CHECK_ERROR(error, Errc::timed_out, "timed out after 300 ms in replay #2 [step]");
      const tutti::Error later = co_await outcome(step.replay());
      co_await until_released(work);
      const Folder folder;
      co_await r.engine.dump(folder.path());
      CHECK_HAS(read_file(folder.find("rank-")), R"("operation":"replay")");
      CHECK(error.buffers_released());
      check_timeout(error, {1}, {});
      check_timeout(later, {1}, {"rank 1 never issued it"});
    });
  }

  TEST_CASE("a shutdown with a live graph ends early, and says which graph holds it") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      Step step(r, r.world);
      co_await step.replay();
      const auto began = Clock::now();
      const tutti::ShutdownReport held = co_await r.world.shutdown(3 * generous);
      CHECK(Clock::now() - began < generous);
      CHECK((held.clean() && !held.reclaimed()));
      CHECK_HAS(held.obstacle(),
                "a live CUDA graph, which has captured all_reduce on 'world' from ");
      CHECK_HAS(held.obstacle(), "graphs_test.cpp");
      CHECK_HAS(r.log.text(), held.obstacle());
      CHECK_ERROR(co_await outcome(step.replay()), Errc::closed, "shut down");
      co_await r.meet();
      step.graph.destroy();
      const tutti::ShutdownReport freed = co_await r.world.shutdown(generous);
      CHECK((freed.reclaimed() && freed.obstacle().empty()));
    });
  }

  TEST_CASE("a group recovers while a graph of the failed one lives") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Step old(r, r.world);
      co_await old.replay();
      co_await r.meet();
      if (r.rank == 1) r.world.abort("on purpose");
      CHECK_ERROR(co_await outcome(old.replay()), Errc::aborted, "on purpose");
      const tutti::Group next = co_await r.world.recover();
      const Step step(r, next);
      step.source.fill(2);
      co_await step.replay();
      CHECK(step.result.all(4));
      CHECK_ERROR(co_await outcome(old.replay()), Errc::closed, "replaced");
    });
  }

  TEST_CASE("a graph keeps its buffers' owners for as long as it lives") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      auto owner = std::make_shared<int>();
      const std::weak_ptr watch = owner;
      tutti::Capture capture;
      Graph graph(*r.gpu, stream, [&] {
        r.world.all_reduce(value.part(0, 4).owned_by(std::move(owner)), {.on = stream}).detach();
        capture = r.world.capture(stream);
      });
      co_await capture.replay(graph.executable);
      CHECK(!watch.expired());
      CUgraphExec_st* const dangling = graph.executable;
      graph.destroy();
      const std::function<bool()> dropped = [&] { return watch.expired(); };
      const bool came = co_await comes_true(dropped);
      CHECK(came);
      CHECK_ERROR(co_await outcome(capture.replay(dangling)), Errc::invalid_argument,
                  "have been destroyed");
    });
  }

  TEST_CASE("a replay takes its place in the order of each group in its graph") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      const tutti::Group other = co_await r.world.split(0, 0, {.name = "other"});
      const TwoGroups both(r, r.world, other);
      co_await both.capture.replay(both.graph.executable, {.on = both.stream});
      both.capture.replay(both.graph.executable).detach();
      const tutti::Work later = other.all_reduce(both.value);
      co_await later.wait();
      co_await r.world.flush();
      CHECK(later.number() == 3);
      CHECK(both.value.all(r.size * r.size * r.size * r.size * r.size));

      co_await r.meet();
      other.abort("on purpose");
      CHECK_ERROR(co_await outcome(both.capture.replay(both.graph.executable)), Errc::aborted,
                  "the graph holds all_reduce on 'other'");
      CHECK_OK(co_await outcome(r.world.all_reduce(both.value)));
    });
  }

  TEST_CASE("a replay fails with any group in its graph, though its event fires") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const tutti::Group alone = co_await r.world.split(r.rank, 0, {.name = "alone"});
      const TwoGroups both(r, alone, r.world);
      co_await both.capture.replay(both.graph.executable);
      const tutti::Work work = r.rank == 0
                                   ? both.capture.replay(both.graph.executable, {.on = both.stream})
                                   : r.world.failed();
      co_await r.meet();
      if (r.rank == 1) r.world.abort("on purpose");
      const tutti::Error error = co_await outcome_of(work);
      CHECK_ERROR(error, Errc::aborted, "on purpose");
      CHECK((error.buffers_released() && culprits(error) == std::vector{1}));
      CHECK(static_cast<bool>(alone.error()) == (r.rank == 0));
    });
  }

  TEST_CASE("polling never spoils a capture on another thread") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const Ints value = r.ints(64, 1);
      const Ints copy = r.ints(64, 0);
      const tutti::Stream held = r.gpu->make_stream();
      const tutti::Stream stream = r.gpu->make_stream();
      const tutti::Group other = co_await r.world.split(0, 0);
      co_await r.world.batch().send(value, 0).recv(copy, 0).start();
      const auto release = r.gpu->hold(held);
      const tutti::Work stuck = other.all_reduce(value, {.on = held});
      const tutti::Work waiting = r.engine.stream_done(held);
      std::atomic<int> rounds = 0;
      std::atomic<int> spoilt = 0;
      std::atomic<bool> over = false;
      std::jthread capturer([&] {
        // Each capture lasts through two whole works on the loop.
        for (int i = 0; i < 50; ++i) try {
            const Graph graph(*r.gpu, held, [&] {
              r.gpu->copy_async(copy.data(), value.data(), value.bytes(), held);
              for (const int until = rounds + 3; rounds < until;) std::this_thread::yield();
            });
          } catch (const std::exception&) {
            ++spoilt;
          }
        over = true;
      });
      for (; !over; ++rounds) {
        const tutti::Options options =
            rounds % 2 == 0 ? tutti::Options{.on = stream} : tutti::Options{.after = stream};
        CHECK_OK(co_await outcome(r.world.batch().send(value, 0).recv(copy, 0).start(options)));
      }
      CHECK((spoilt == 0 && !stuck.done()));
      release();
      co_await stuck.wait();
      co_await waiting.wait();
    });
  }

  TEST_CASE("what cannot be captured is refused, and leaves the capture intact") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const Step step(r, r.world);
      const tutti::Plan plan = co_await r.world.batch().all_reduce(step.value).plan();
      CHECK_THROWS_WITH(std::ignore = r.world.capture(step.stream),
                        doctest::Contains("is not capturing"));
      CHECK_ERROR(co_await outcome(step.capture.replay(nullptr)), Errc::invalid_argument, "null");
      std::vector<tutti::Work> refused;
      const Graph graph(*r.gpu, step.stream, [&] {
        refused.push_back(r.world.all_reduce(step.value, {.after = step.stream}));
        refused.push_back(plan.start({.on = step.stream}));
        refused.push_back(step.replay());
        refused.push_back(r.engine.stream_done(step.stream));
      });
      for (const tutti::Work& work : refused) {
        CHECK_ERROR(co_await outcome_of(work), Errc::invalid_argument, "is capturing a CUDA graph");
      }
      CHECK_ERROR(co_await outcome(tutti::Capture().replay(graph.executable)), Errc::closed,
                  "empty");
      co_await step.replay();
    });
  }
}

}  // namespace test
