#include "support/spmd.hpp"

namespace test {
namespace {

/// A held stream that will copy `rank + 1` into `value`, as a user's kernel would compute it.
struct Producer {
  explicit Producer(const Rank& r)
      : source(r.ints(256, r.rank + 1)),
        value(r.ints(256, 0)),
        copy(r.ints(256, -1)),
        stream(r.gpu->make_stream()) {}

  Task hold(const Rank& r, tutti::Stream on) {
    // The first launch loads kernels, which can wait for a held stream.
    co_await r.world.all_reduce(value);
    release = r.gpu->hold(on);
    r.gpu->copy_async(value.data(), source.data(), value.bytes(), on);
  }

  Ints source;
  Ints value;
  Ints copy;
  tutti::Stream stream;
  std::function<void()> release;
};

Task until_idle(const Rank& r, tutti::Stream stream) {
  const std::function<bool()> idle = [&] { return r.gpu->idle(stream); };
  const bool came = co_await comes_true(idle);
  CHECK(came);
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("`after` waits for what its stream held at the call, and for nothing later") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      Producer p(r);
      co_await p.hold(r, p.stream);
      const tutti::Work work = r.world.all_reduce(p.value, {.after = p.stream});
      const auto release_later = r.gpu->hold(p.stream);
      co_await pause(20ms);
      CHECK(!work.done());
      p.release();
      co_await work.wait();
      CHECK(!r.gpu->idle(p.stream));
      release_later();
      CHECK(p.value.all(r.sum_of_ranks()));
    });
  }

  TEST_CASE("with no stream given, a work runs after the default stream") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      Producer p(r);
      co_await p.hold(r, nullptr);
      const tutti::Work work = r.world.all_reduce(p.value);
      co_await pause(20ms);
      CHECK(!work.done());
      p.release();
      co_await work.wait();
      CHECK(p.value.all(r.sum_of_ranks()));
    });
  }

  TEST_CASE("`on` is on its stream when the call returns, behind earlier works") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      Producer p(r);
      const tutti::Stream other = r.gpu->make_stream();
      co_await p.hold(r, other);
      // More than are ever launched ahead, so that `on` finds some still in the queue.
      for (int i = 0; i < 40; ++i)
        r.world.all_reduce(p.value, {.op = tutti::Op::max, .after = other}).detach();
      p.release();
      const tutti::Work work = r.world.all_reduce(p.value, {.on = p.stream});
      r.gpu->copy_async(p.copy.data(), p.value.data(), p.copy.bytes(), p.stream);
      co_await until_idle(r, p.stream);
      CHECK(p.copy.all(r.size * r.size));
      co_await work.wait();
    });
  }

  TEST_CASE("works on different streams still run in call order") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      Producer p(r);
      const tutti::Stream other = r.gpu->make_stream();
      co_await p.hold(r, p.stream);
      r.world.all_reduce(p.value, {.on = p.stream}).detach();
      const tutti::Work second = r.world.all_reduce(p.value, p.copy, {.on = other});
      co_await pause(20ms);
      p.release();
      co_await second.wait();
      CHECK(p.copy.all(r.size * r.sum_of_ranks()));
    });
  }

  TEST_CASE("ordered_before makes a stream wait, and ends before the work does") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      Producer p(r);
      const tutti::Stream consumer = r.gpu->make_stream();
      co_await p.hold(r, p.stream);
      const tutti::Work work = r.world.all_reduce(p.value, {.after = p.stream});
      co_await work.ordered_before(consumer);
      r.gpu->copy_async(p.copy.data(), p.value.data(), p.copy.bytes(), consumer);
      co_await pause(20ms);
      CHECK(!work.done());
      CHECK(!r.gpu->idle(consumer));
      p.release();
      co_await until_idle(r, consumer);
      CHECK(p.copy.all(r.sum_of_ranks()));
      co_await work.wait();
      co_await work.ordered_before(consumer);
    });
  }

  TEST_CASE("`after` never blocks, on a new path or behind more works than NCCL can queue") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(1, r.rank);
      if (r.rank == 1) co_await r.meet();
      for (int i = 0; i < 1100; ++i) r.world.all_reduce(value, {.op = tutti::Op::max}).detach();
      if (r.rank == 0) co_await r.meet();
      co_await r.world.flush();
      CHECK(value.all(1));
    });
  }

  TEST_CASE("after connect, `on` does not wait for the peer to call") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(1000, r.rank);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await r.world.connect();
      if (r.rank == 1) co_await r.meet();
      const tutti::Work work = r.rank == 0 ? r.world.recv(value, 1, {.on = stream})
                                           : r.world.send(value, 0, {.on = stream});
      if (r.rank == 0) co_await r.meet();
      co_await work.wait();
      CHECK(value.all(1));
    });
  }
}

}  // namespace test
