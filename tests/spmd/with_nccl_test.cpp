// Lending a group's communicator to other code.

#include <stdexcept>

#include "support/spmd.hpp"

namespace test {
namespace {

auto foreign_sum(const Rank& r, const Ints& values) {
  return [&r, &values](ncclComm* comm, CUstream_st* stream) {
    return r.gpu->nccl_sum(comm, values.data(), values.count(), stream);
  };
}

}  // namespace

TEST_SUITE("depth") {
  TEST_CASE("foreign NCCL calls take their turn among the group's own") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      const Ints values = r.ints(1000, r.rank + 1);
      const tutti::Stream stream = r.gpu->make_stream();
      r.world.all_reduce(values, {.op = tutti::Op::max}).detach();
      r.world.with_nccl(foreign_sum(r, values)).detach();
      r.world.all_reduce(values, {.op = tutti::Op::prod}).detach();
      const tutti::Work last = r.world.with_nccl(foreign_sum(r, values), {.on = stream});
      co_await last.wait();
      int expected = r.size;
      for (int rank = 0; rank < r.size; ++rank) expected *= r.size * r.size;
      CHECK(values.all(expected));
      CHECK(last.number() == 4);
    });
  }

  TEST_CASE("a foreign call whose peer stays away ends at its deadline") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints values = r.ints(4, 1);
      const tutti::Work work = r.rank == 0
                                   ? r.world.with_nccl(foreign_sum(r, values), {.timeout = 200ms})
                                   : r.world.failed();
      CHECK_ERROR(co_await outcome_of(work), Errc::timed_out, "with_nccl #1");
      co_await until_released(work);
    });
  }

  TEST_CASE("a rank that makes another call in its place gets a mismatch") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints values = r.ints(4, 1);
      const tutti::Work work =
          r.rank == 0 ? r.world.with_nccl(foreign_sum(r, values)) : r.world.all_reduce(values);
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "called with_nccl #1");
      co_await until_released(work);
    });
  }

  TEST_CASE("a function that throws or returns an error fails the group on all ranks") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const auto throws = [&r](ncclComm*, CUstream_st*) {
        if (r.rank == 1) throw std::runtime_error("no such layer");
      };
      co_await outcome(r.world.with_nccl(throws));
      const tutti::Error error = co_await outcome(r.world.failed());
      CHECK_ERROR(error, Errc::aborted, "threw: no such layer");
      CHECK(culprits(error) == std::vector{1});
    });
    spmd(On::gpu, {1}, [](Rank& r) -> Task {
      const auto invalid_usage = [](ncclComm*, CUstream_st*) { return 5; };
      CHECK_ERROR(co_await outcome(r.world.with_nccl(invalid_usage)), Errc::device_error, "nccl");
    });
  }

  TEST_CASE("it is refused without a GPU, and in a capture") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      const auto unreached = [](ncclComm*, CUstream_st*) { FAIL_CHECK("the function has run"); };
      if (r.gpu == nullptr) {
        CHECK_ERROR(co_await outcome(r.world.with_nccl(unreached)), Errc::invalid_argument,
                    "it needs a GPU");
        co_return;
      }
      const tutti::Stream stream = r.gpu->make_stream();
      tutti::Work work;
      const Graph graph(*r.gpu, stream,
                        [&] { work = r.world.with_nccl(unreached, {.on = stream}); });
      CHECK_ERROR(co_await outcome_of(work), Errc::invalid_argument, "cannot be captured");
    });
  }
}

}  // namespace test
