#include <array>
#include <bit>

#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::Buffer;
using tutti::DataType;
using Sizes = std::vector<std::size_t>;

void refused(const tutti::Work& work, std::string_view words) {
  REQUIRE_MESSAGE(work.done(), words);
  try {
    work.sync();
    FAIL_CHECK("accepted: ", words);
  } catch (const tutti::Error& error) {
    CHECK_ERROR(error, Errc::invalid_argument, words);
  }
}

/// Every rank has refused the same calls, so the group is still in step.
Task still_works(const Rank& r) {
  const Ints value = r.ints(3, 1);
  co_await r.world.all_reduce(value);
  co_await r.world.barrier();
  CHECK(value.all(r.size));
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("wrong sizes, ranks and overlaps are refused by value") {
    spmd(On::both, {2}, [](Rank& r) {
      const tutti::Group& g = r.world;
      const Ints a = r.ints(12, 5);
      const Ints b = r.ints(12, 6);
      refused(g.all_reduce(a, b.part(0, 11)), "`in` has 12 elements and `out` has 11");
      refused(g.all_gather(a.part(0, 5), b), "`out` has 12 elements; give it 2 blocks");
      refused(g.reduce_scatter(a, b.part(0, 7)), "of the 7 in `out`");
      refused(g.all_to_all(a.part(0, 5), b.part(0, 5)), "a multiple of the 2 ranks");
      refused(g.broadcast(a, 2), "root 2 is not in this group");
      refused(g.reduce(a, b, -1), "root -1 is not");
      refused(g.send(a, tutti::any_peer), "peer -1 is not");
      refused(g.recv(a, 9), "peer 9 is not");
      refused(g.connect(std::array{5}), "peer 5 is not");
      refused(g.all_reduce(a.part(0, 6), a.part(1, 6)), "overlap");
      refused(g.all_gather(a.part(3, 6), a), "overlap");
      refused(g.batch().all_reduce(a).send(a.part(11, 1), r.next()).start(), "another uses");
      refused(g.batch().recv(a, r.next()).recv(a, r.next()).start(), "another uses");
      CHECK(a.all(5));
      CHECK(b.all(6));
      CHECK_THROWS_AS(std::ignore = g.world_rank(2), tutti::Error);
      return still_works(r);
    });
  }

  TEST_CASE("impossible buffers, layouts and options are refused by value") {
    spmd(On::both, {2}, [](Rank& r) {
      const tutti::Group& g = r.world;
      const Ints a = r.ints(12, 5);
      const Ints b = r.ints(12, 6);
      const tutti::Memory memory = Buffer(a).memory();
      refused(g.all_reduce(a.part(0, SIZE_MAX / 2)),
              "9223372036854775807 elements of int32, which overflows");
      refused(g.all_reduce(Buffer(nullptr, 4, DataType::int32, memory)),
              "null pointer with 4 elements");
      refused(g.all_reduce(Buffer(static_cast<char*>(a.data()) + 1, 2, DataType::int32, memory)),
              "align it");
      refused(g.all_reduce(Buffer(a.data(), 2, std::bit_cast<DataType>(std::uint8_t{77}), memory)),
              "has type 77");
      refused(g.all_reduce(a, Buffer(b.data(), 12, DataType::float32, memory)), "`out` is float32");
      refused(g.all_gather_v(a.part(0, 2), b, {Sizes{2}}), "has 1 counts");
      refused(g.all_gather_v(a.part(0, 7), b, {Sizes{7, 7}}), "7 elements at offset 7");
      refused(g.all_gather_v(a.part(0, 2), b, {Sizes{2, 2}, Sizes{0, SIZE_MAX}}), "offset -1");
      refused(g.all_gather_v(a.part(0, 2), b, {Sizes{2, 2}, Sizes{0, 1}}),
              "offsets 0 and 1 of `out` overlap");
      refused(g.all_gather_v(a.part(0, 3), b, {Sizes{2, 2}}), "has 3 elements in `in` and 2");
      refused(g.all_to_all_v(a, {Sizes{2, 2}}, a, {Sizes{2, 2}, Sizes{4, 6}}), "overlap");
      refused(g.all_reduce(a, {.op = std::bit_cast<tutti::Op>(std::uint8_t{9})}), "op is 9");
      refused(g.all_reduce(a, {.timeout = -2s}), "timeout is -2 s");
      refused(g.all_reduce(a, {.tag = -3}), "tag is -3");
      refused(g.send(a, r.next(), {.tag = -3}), "tag is -3");
      refused(g.all_reduce(a, {.after = nullptr, .on = nullptr}), "both `after` and `on`");
      refused(g.barrier({.on = nullptr}), "`on` is set, but this is a host operation");
      refused(g.batch().all_reduce(a, {.timeout = 1s}).start(), "give those to start()");
      CHECK_THROWS_WITH(g.split(-5, 0).sync(), doctest::Contains("color is -5"));
      return still_works(r);
    });
  }

  TEST_CASE("what NCCL cannot do is refused, not ignored") {
    spmd(On::gpu, {1, 2}, [](Rank& r) {
      const tutti::Group& g = r.world;
      const Ints a = r.ints(12, 5);
      std::array<int, 12> host{};
      refused(g.all_reduce(tutti::device_span(host.data(), host.size())), "but it is host memory");
      refused(g.all_reduce(a, tutti::device_span(host.data(), host.size()), {.on = nullptr}),
              "but it is host memory");
      refused(g.all_reduce(a.part(0, std::size_t{1} << 38U)), "its allocation ends after 48");
      refused(g.all_reduce(a, host), "`out` is int32 in host memory");
      refused(g.send(a, r.next(), {.tag = 1}), "takes one on host memory only");
      refused(g.recv(a, tutti::any_peer), "any_peer is for host memory");
      refused(g.send(a, r.rank), "in one batch");
      refused(g.batch().all_reduce(a).all_reduce(host).start(), "use a batch for each");
      return still_works(r);
    });
  }

  TEST_CASE("device memory is refused on a group without a GPU") {
    spmd(On::host, {1}, [](Rank& r) {
      std::array<int, 1> host{};
      refused(r.world.all_reduce(tutti::device_span(host.data(), 1)),
              "rank 0 joined without a GPU");
      tutti::Work barrier = r.world.barrier();
      refused(barrier.ordered_before(nullptr), "is not a device operation");
      barrier.detach();
      return still_works(r);
    });
  }

  TEST_CASE("a refusal that nobody waits for is logged, and fails the next flush") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      const Ints a = r.ints(1, 0);
      r.world.broadcast(a, 3).detach();
      CHECK_HAS(r.log.text(), "root 3");
      CHECK_ERROR(co_await outcome(r.world.flush()), Errc::invalid_argument,
                  "broadcast #1 on 'world': root 3");
      CHECK_OK(co_await outcome(r.world.flush()));
    });
  }

  TEST_CASE("a message that does not fit its recv is a mismatch on both ranks") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Ints a = r.ints(r.rank == 0 ? 300000 : 299999, r.rank);
      tutti::Work work = r.rank == 0 ? r.world.send(a, 1) : r.world.recv(a, 0);
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch,
                  "send (300000 int32, tag 0) where rank 1");
      CHECK(a.all(r.rank));
    });
  }
}

}  // namespace test
