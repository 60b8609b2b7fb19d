// Registered memory, and the settings of a communicator.

#include "support/spmd.hpp"

namespace test {

TEST_SUITE("depth") {
  TEST_CASE("allocated memory serves any operation, in whole or in part") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      constexpr std::size_t half = 100000;
      const tutti::Buffer memory = co_await r.world.allocate(2 * half, tutti::DataType::int32);
      CHECK((memory.count() == 2 * half && memory.memory() == tutti::Memory::device));
      std::vector values(2 * half, r.rank + 1);
      r.gpu->copy(memory.data(), values.data(), values.size() * sizeof(int));
      const tutti::Buffer first = memory.part(0, half);
      const tutti::Buffer second = memory.part(half, half);
      CHECK(second.owner() == memory.owner());
      CHECK_THROWS_WITH(std::ignore = second.part(1, half),
                        doctest::Contains("a buffer of 100000"));
      co_await r.world.all_reduce(first);
      co_await r.world.batch().send(first, r.next()).recv(second, r.previous()).start();
      r.gpu->copy(values.data(), memory.data(), values.size() * sizeof(int));
      CHECK(values == std::vector(2 * half, r.sum_of_ranks()));
    });
  }

  TEST_CASE("a message or an exchange in place needs registered memory at neither end, or both") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      constexpr std::size_t count = 1U << 20U;
      const tutti::Buffer memory = co_await r.world.allocate(count, tutti::DataType::int32);
      const Ints plain = r.ints(count, r.rank + 1);
      r.gpu->copy(memory.data(), plain.data(), plain.bytes());
      co_await r.world.all_to_all(memory, memory);
      const tutti::Work there = r.rank == 0 ? r.world.send(memory, 1) : r.world.recv(plain, 0);
      co_await there.wait();
      const tutti::Work back = r.rank == 0 ? r.world.recv(memory, 1) : r.world.send(plain, 0);
      co_await back.wait();
      if (r.rank == 0) r.gpu->copy(plain.data(), memory.data(), plain.bytes());
      std::vector expected(count / 2, 1);
      expected.resize(count, 2);
      CHECK(std::ranges::equal(plain.values(), expected));
    });
  }

  TEST_CASE("a collective that only some ranks give registered memory is a mismatch") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      constexpr std::size_t count = 1U << 20U;
      const tutti::Buffer memory = co_await r.world.allocate(count, tutti::DataType::int32);
      const Ints plain = r.ints(count, 1);
      const tutti::Buffer own = r.rank == 0 ? memory : plain.part(0, count);
      co_await r.world.reduce(plain, own, 0);
      CHECK_ERROR(co_await outcome(r.world.all_reduce(own)), Errc::mismatch,
                  "sum, registered memory)");
    });
  }

  TEST_CASE("so are collectives that one rank batches and another does not") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints small = r.ints(10, 1);
      const Ints large = r.ints(100000, 1);
      const tutti::Batch batch = r.world.batch();
      batch.all_reduce(small);
      if (r.rank == 0) batch.all_reduce(large);
      const tutti::Work work = batch.start();
      if (r.rank == 1) r.world.all_reduce(large).detach();
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "in a batch of 2 collectives");
    });
  }

  TEST_CASE("memory can be had and dropped while a collective waits for a peer") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(4, 1);
      tutti::Buffer memory = co_await r.world.allocate(1000, tutti::DataType::int32);
      co_await r.world.all_reduce(value);
      co_await r.world.all_reduce(memory);
      if (r.rank == 1) co_await r.meet();
      const tutti::Work stuck = r.world.all_reduce(value, {.on = r.gpu->make_stream()});
      r.world.all_reduce(memory).detach();
      memory = co_await r.world.allocate(1000, tutti::DataType::int32);
      memory = {};
      if (r.rank == 0) {
        co_await pause(20ms);
        CHECK(!stuck.done());
        co_await r.meet();
      }
      co_await r.world.flush();
      CHECK(value.all(4));
    });
  }

  TEST_CASE("memory outlives its group, whether that ends well or not") {
    spmd(On::gpu, {1, 2}, [](Rank& r) -> Task {
      for (const bool aborts : {false, true}) {
        const tutti::Group group = co_await r.world.split(0, 0);
        const tutti::Buffer memory = co_await group.allocate(1, tutti::DataType::int32);
        tutti::Buffer brief = co_await group.allocate(1, tutti::DataType::int32);
        co_await r.meet();
        if (aborts) group.abort("on purpose");
        const auto shutdown = group.shutdown(generous);
        brief = {};
        co_await shutdown.wait();
        CHECK_ERROR(co_await outcome(group.allocate(1, tutti::DataType::int32)),
                    aborts ? Errc::aborted : Errc::closed, "allocate");
        int value = 1;
        r.gpu->copy(memory.data(), &value, sizeof(value));
        co_await r.world.all_reduce(memory);
        r.gpu->copy(&value, memory.data(), sizeof(value));
        CHECK(value == r.size);
      }
    });
  }

  TEST_CASE("an allocation that cannot be made leaves the group as it was") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      using tutti::DataType;
      if (r.gpu == nullptr) {
        CHECK_ERROR(co_await outcome(r.world.allocate(1, DataType::int8)), Errc::invalid_argument,
                    "without a GPU");
        co_return;
      }
      CHECK_ERROR(co_await outcome(r.world.allocate(SIZE_MAX / 2, DataType::int64)),
                  Errc::invalid_argument, "overflow");
      CHECK_ERROR(co_await outcome(r.world.allocate(std::size_t{1} << 42U, DataType::int8)),
                  Errc::device_error, "cannot get 4398046511104 bytes");
      std::ignore = r.world.allocate(1000, DataType::int8);
      const tutti::Buffer none = co_await r.world.allocate(0, DataType::int8);
      co_await r.world.all_reduce(none);
    });
  }

  TEST_CASE("a group takes settings for NCCL, which its ranks must agree on") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      const Ints value = r.ints(100000, 1);
      const tutti::Group least =
          co_await r.world.split(0, 0, {.nccl = {.min_ctas = 3, .stream_priority = -99}});
      const tutti::Group most = co_await least.split(0, 0, {.nccl = {.max_ctas = 1}});
      co_await least.all_reduce(value);
      co_await most.all_reduce(value);
      CHECK(value.all(4));
      CHECK_ERROR(co_await outcome(r.world.split(0, 0, {.nccl = {.min_ctas = 4, .max_ctas = 2}})),
                  Errc::invalid_argument, "max_ctas is 2; give from 4 to 64");
      CHECK_ERROR(co_await outcome(r.world.split(0, 0, {.nccl = {.max_ctas = 2 + r.rank}})),
                  Errc::mismatch, "asks NCCL for 1 to 3 CTAs where rank 0");
    });
  }
}

}  // namespace test
