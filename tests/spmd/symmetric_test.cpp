// Symmetric memory. On a real GPU it has windows only over P2P, and is otherwise plain.

#include "support/spmd.hpp"
#include "support/variable.hpp"

namespace test {
namespace {

constexpr auto float32 = tutti::DataType::float32;
/// NCCL takes its low-latency kernels for the first, and writes to the peers' buffers for the
/// second.
constexpr std::array symmetric_counts{std::size_t{2}, std::size_t{1} << 20U};

void fill(const Rank& r, const tutti::Buffer& buffer, int value) {
  const std::vector values(buffer.count(), static_cast<float>(value));
  r.gpu->copy(buffer.data(), values.data(), values.size() * sizeof(float));
}

bool holds(const Rank& r, const tutti::Buffer& buffer, double value) {
  std::vector<float> values(buffer.count());
  r.gpu->copy(values.data(), buffer.data(), values.size() * sizeof(float));
  return values == std::vector(buffer.count(), static_cast<float>(value));
}

bool has_windows() {
  return variable("TUTTI_TEST_BACKEND").empty() ||
         (variable("NCCL_MULTI_RANK_GPU_ENABLE") == "1" && variable("NCCL_P2P_DISABLE").empty());
}

Task check_symmetric_collectives(const Rank& r, const tutti::Group& group, std::size_t count) {
  const auto ranks = static_cast<std::size_t>(r.size);
  const tutti::Buffer memory = co_await group.allocate_symmetric((ranks + 1) * count, float32);
  const tutti::Buffer all = memory.part(0, ranks * count);
  const tutti::Buffer own = all.part(static_cast<std::size_t>(r.rank) * count, count);
  const tutti::Buffer spare = memory.part(ranks * count, count);
  fill(r, memory, r.rank + 1);
  co_await group.all_reduce(spare);
  CHECK(holds(r, spare, r.sum_of_ranks()));
  co_await group.reduce_scatter(all, own, {.on = r.gpu->make_stream()});
  co_await group.all_gather(own, all);
  CHECK(holds(r, all, r.sum_of_ranks()));
  for (const tutti::Op op : {tutti::Op::avg, tutti::Op::max}) {
    fill(r, spare, r.rank + 1);
    co_await group.all_reduce(spare, {.op = op});
    CHECK(holds(r, spare, op == tutti::Op::max ? r.size : (r.size + 1) / 2.0));
  }
  fill(r, all, r.rank);
  co_await group.reduce_scatter(all, spare, {.op = tutti::Op::avg});
  CHECK(holds(r, spare, (r.size - 1) / 2.0));
  co_await group.all_to_all(all, all);
  co_await group.broadcast(all.part(0, count), r.size - 1);
  CHECK((holds(r, all.part(0, count), 0) && holds(r, own, r.rank)));

  const tutti::Plan plan = co_await group.batch().all_reduce(spare).plan();
  fill(r, spare, 1);
  co_await plan.start();
  co_await plan.start();
  CHECK(holds(r, spare, r.size * r.size));
}

}  // namespace

TEST_SUITE("depth") {
  TEST_CASE("symmetric memory serves collectives, in place or not, and plans") {
    spmd(On::gpu, {1, 2, 4}, [](Rank& r) -> Task {
      co_await check_symmetric_collectives(r, r.world, symmetric_counts[0]);
      if (r.size <= 2) co_await check_symmetric_collectives(r, r.world, symmetric_counts[1] / 4);
    });
  }

  TEST_CASE("symmetric memory must be asked for, and used, alike on all ranks") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      CHECK_ERROR(co_await outcome(r.world.allocate_symmetric(r.rank == 0 ? 5 : 6, float32)),
                  Errc::mismatch, "allocate_symmetric #1 (6 float32)");
    });
    if (!has_windows()) return;
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const tutti::Buffer memory = co_await r.world.allocate_symmetric(100, float32);
      const tutti::Work work = r.world.all_reduce(memory.part(r.rank == 0 ? 0 : 16, 16));
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "places in symmetric memory");
      co_await until_released(work);
    });
  }

  TEST_CASE("symmetric memory that cannot be had leaves the group as it was") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      CHECK_ERROR(co_await outcome(r.world.allocate_symmetric(std::size_t{1} << 40U, float32)),
                  Errc::device_error, "cannot get 4398046511104 bytes");
      const tutti::Buffer none = co_await r.world.allocate_symmetric(0, float32);
      co_await r.world.all_reduce(none);
      co_await check_symmetric_collectives(r, r.world, 2);
    });
  }

  TEST_CASE("symmetric memory that a peer never asks for ends at its deadline") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints warm = r.ints(2, 1);
      co_await r.world.all_gather(warm.part(static_cast<std::size_t>(r.rank), 1), warm);
      if (r.rank == 0) r.world.allocate_symmetric(4, float32, {.timeout = 200ms}).detach();
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::timed_out, "allocate_symmetric #2");
    });
  }

  TEST_CASE("a symmetric kernel whose peer stays away ends, and the memory serves the next group") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      for (const std::size_t count : symmetric_counts) {
        const tutti::Buffer memory = co_await r.world.allocate_symmetric(2 * count, float32);
        fill(r, memory, r.rank + 1);
        co_await r.world.all_reduce(memory.part(0, count));
        const tutti::Work work = r.rank == 0
                                     ? r.world.all_reduce(memory.part(0, count), {.timeout = 200ms})
                                     : r.world.failed();
        CHECK_ERROR(co_await outcome_of(work), Errc::timed_out, "all_reduce");
        r.world = co_await r.world.recover();
        co_await r.world.all_reduce(memory.part(count, count));
        CHECK(holds(r, memory.part(count, count), 3));
      }
    });
  }

  TEST_CASE("after a recovery, a rank that was left behind cannot write to symmetric memory") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const tutti::Group group = co_await r.world.split(0, 0);
      const tutti::Buffer memory = co_await group.allocate_symmetric(symmetric_counts[1], float32);
      const tutti::Stream stream = r.gpu->make_stream();
      co_await group.all_reduce(memory, {.on = stream});
      if (r.rank == 0) {
        co_await r.meet();
        group.abort("on purpose");
        co_await group.recover({.window = 100ms, .min_ranks = 1});
        fill(r, memory, 7);
        co_await r.meet();
        co_await r.meet();
        CHECK(holds(r, memory, 7));
        co_return;
      }
      const std::function<void()> release = r.gpu->hold(stream);
      const tutti::Work late = group.all_reduce(memory, {.on = stream});
      co_await r.meet();
      co_await r.meet();
      release();
      co_await outcome_of(late);
      co_await until_released(late);
      co_await r.meet();
    });
  }
}

}  // namespace test
