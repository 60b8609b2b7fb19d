// Awaiting the caller's own streams and events.

#include "support/spmd.hpp"

namespace test {

TEST_SUITE("depth") {
  TEST_CASE("a wait ends with what its stream or event held at the call") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const Ints from = r.ints(16, 7);
      const Ints to = r.ints(16, 0);
      const tutti::Stream stream = r.gpu->make_stream();
      const auto release = r.gpu->hold(stream);
      r.gpu->copy_async(to.data(), from.data(), to.bytes(), stream);
      const tutti::Work of_stream = r.engine.stream_done(stream);
      const tutti::Work of_event = r.engine.event_done(r.gpu->record(stream));
      const auto release_later = r.gpu->hold(stream);
      const tutti::Work later = r.engine.stream_done(stream);
      co_await r.engine.stream_done(nullptr);
      co_await pause(20ms);
      CHECK(!(of_stream.done() || of_event.done()));
      release();
      co_await of_stream.wait();
      co_await of_event.wait();
      CHECK(!later.done());
      release_later();
      co_await later.wait();
      CHECK(to.all(7));
    });
  }

  TEST_CASE("a wait that ends early harms nothing") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const tutti::Stream stream = r.gpu->make_stream();
      const auto release = r.gpu->hold(stream);
      CHECK_ERROR(co_await outcome(r.engine.stream_done(stream, 20ms)), Errc::timed_out,
                  "stream_done: timed out after 20 ms");
      std::ignore = r.engine.stream_done(stream);
      const tutti::Work cancelled = r.engine.event_done(r.gpu->record(stream));
      std::vector<tutti::Work> many;
      many.reserve(200);
      for (int i = 0; i < 100; ++i) {
        many.push_back(r.engine.stream_done(stream));
        many.push_back(r.engine.event_done(r.gpu->record(stream)));
      }
      cancelled.cancel();
      CHECK_ERROR(co_await outcome_of(cancelled), Errc::cancelled, "event_done");
      release();
      for (const tutti::Work& work : many) co_await work.wait();
      CHECK(!r.world.error());
    });
  }

  TEST_CASE("a wait for a stream fails with a collective that the stream held") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      r.world.all_reduce(value, {.on = stream}).detach();
      co_await r.engine.stream_done(stream);
      CHECK(value.all(2));
      if (r.rank == 0) r.world.all_reduce(value, {.on = stream}).detach();
      const tutti::Work wait = r.engine.stream_done(stream);
      co_await r.meet();
      if (r.rank == 1) r.world.abort("on purpose");
      const tutti::Error error = co_await outcome_of(wait);
      CHECK(culprits(error) == (r.rank == 0 ? std::vector{1} : std::vector<int>{}));
      if (r.rank == 0)
        CHECK_ERROR(error, Errc::aborted, "the stream held a failed work of 'world'");
    });
  }

  TEST_CASE("a wait fails behind a work that has failed already, until the program has seen that") {
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      for (const bool by_event : {false, true}) {
        const tutti::Group group = co_await r.world.split(0, 0, {.name = "twin"});
        const auto release = r.gpu->hold(stream);
        tutti::Work sum = group.all_reduce(value, {.on = stream, .timeout = 10ms});
        const std::function<bool()> has_ended = [&] { return sum.done(); };
        co_await comes_true(has_ended);
        release();
        co_await until_released(sum);
        sum.detach();
        co_await r.engine.stream_done(r.gpu->make_stream());
        const auto wait = [&] {
          return by_event ? r.engine.event_done(r.gpu->record(stream))
                          : r.engine.stream_done(stream);
        };
        CHECK_ERROR(co_await outcome(wait()), Errc::timed_out, "a failed work of 'twin'");
        CHECK_OK(co_await outcome(wait()));
      }
    });
  }

  TEST_CASE("a wait for an event fails behind a call that differs between the ranks") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await r.world.all_reduce(value);
      const tutti::Op op = r.rank == 0 ? tutti::Op::max : tutti::Op::sum;
      r.world.all_reduce(value, {.op = op, .on = stream}).detach();
      CHECK_ERROR(co_await outcome(r.engine.event_done(r.gpu->record(stream))), Errc::mismatch,
                  "the event may be behind a failed work");
    });
  }

  TEST_CASE("a wait for an event does not wait for a work that is behind the event") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await r.world.all_reduce(value);
      CUevent_st* const event = r.gpu->record(stream);
      if (r.rank == 1) co_await r.meet();
      const tutti::Work sum = r.world.all_reduce(value, {.on = stream});
      co_await r.engine.event_done(event);
      if (r.rank == 0) co_await r.meet();
      co_await sum.wait();
    });
  }

  TEST_CASE("a wait fails behind the caller's own launch of a graph whose group fails") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      const tutti::Stream stream = r.gpu->make_stream();
      const Graph graph(*r.gpu, stream,
                        [&] { r.world.all_reduce(value, {.on = stream}).detach(); });
      tutti::Work wait;
      if (r.rank == 0) {
        r.gpu->launch(graph.executable, stream);
        wait = r.engine.stream_done(stream);
      }
      co_await r.meet();
      if (r.rank == 1) r.world.abort("on purpose");
      if (r.rank == 0) CHECK_ERROR(co_await outcome_of(wait), Errc::aborted, "behind a CUDA graph");
    });
  }

  TEST_CASE("a wait needs a GPU, and something to wait for") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      CHECK_ERROR(co_await outcome(r.engine.event_done(nullptr)), Errc::invalid_argument, "null");
      CHECK_ERROR(co_await outcome(r.engine.stream_done({})), Errc::invalid_argument, "unset");
      if (r.gpu != nullptr) co_return;
      CHECK_ERROR(co_await outcome(r.engine.stream_done(nullptr)), Errc::invalid_argument,
                  "no GPU");
    });
  }
}

}  // namespace test
