// Outputs whose size only the senders know.

#include <numeric>
#include <string>

#include "support/spmd.hpp"

namespace test {
namespace {

using Counts = std::vector<std::size_t>;
using tutti::resizable;

/// Sizes on both sides of what travels with the counts, and of one message.
constexpr std::array scales{0, 1, 30, 61, 253, 30011};

/// What `from` gives `to`. Some blocks are empty.
std::vector<int> block_of(int from, int to, int scale) {
  std::vector<int> block(static_cast<std::size_t>(scale * ((from + (2 * to) + 1) % 3)));
  std::iota(block.begin(), block.end(), (1000 * from) + (100000 * to));
  return block;
}

struct Blocks {
  void add(const std::vector<int>& block) {
    values.insert(values.end(), block.begin(), block.end());
    counts.push_back(block.size());
  }
  bool operator==(const Blocks&) const = default;

  std::vector<int> values;
  Counts counts;
};

Blocks arriving_at(int rank, int size, int scale) {
  Blocks all;
  for (int from = 0; from < size; ++from) all.add(block_of(from, rank, scale));
  return all;
}

Blocks leaving(int rank, int size, int scale) {
  Blocks all;
  for (int to = 0; to < size; ++to) all.add(block_of(rank, to, scale));
  return all;
}

Task check_resizing_on_host(Rank& r) {
  Blocks got{{7, 7, 7}, {9}};
  for (const int scale : scales) {
    CAPTURE(scale);
    const int root = scale % r.size;
    const std::vector<int> own = block_of(r.rank, 0, scale);
    co_await r.world.all_gather(own, resizable(got.values, got.counts));
    CHECK(got == arriving_at(0, r.size, scale));

    got.values = {7};
    co_await r.world.gather(own, resizable(got.values, got.counts), root);
    CHECK(got.values == (r.rank == root ? arriving_at(0, r.size, scale).values : std::vector{7}));

    got.values = own;
    co_await r.world.broadcast(resizable(got.values), root);
    CHECK(got.values == block_of(root, 0, scale));

    const Blocks given = leaving(r.rank, r.size, scale);
    const tutti::Layout layout{given.counts};
    co_await r.world.all_to_all_v(given.values, layout, resizable(got.values, got.counts));
    CHECK(got == arriving_at(r.rank, r.size, scale));

    const tutti::Work sent = r.world.send(own, r.next());
    co_await r.world.recv(resizable(got.values, got.counts), r.previous());
    co_await sent.wait();
    CHECK(got.values == block_of(r.previous(), 0, scale));
    CHECK(got.counts == Counts{got.values.size()});
  }
}

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("a resizable output takes what the senders give") {
    spmd(On::host, {1, 2, 3, 4, 5, 11}, check_resizing_on_host);
  }

  TEST_CASE("an all_to_all_v learns its counts, and fills the start of a buffer") {
    conformance([](Rank& r) -> Task {
      for (const int scale : {0, 1, 3001}) {
        const Blocks given = leaving(r.rank, r.size, scale);
        Blocks expected = arriving_at(r.rank, r.size, scale);
        const Block in(r.gpu, (given.values.size() + 1) * sizeof(int));
        in.write(std::as_bytes(std::span(given.values)));
        expected.values.push_back(-1);
        const Ints out = r.ints(expected.values.size(), -1);
        const tutti::Layout layout{given.counts};
        Counts counts;
        co_await r.world.all_to_all_v(in.buffer(tutti::DataType::int32, 0, given.values.size()),
                                      layout, resizable(out, counts));
        CHECK(Blocks{out.values(), counts} == expected);
      }
    });
  }

  TEST_CASE("strings and structs are resizable too, also from any peer") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const std::string hello(5000, 'h');
      std::string text;
      const tutti::Work work =
          r.rank == 0 ? r.world.send(hello, 1) : r.world.recv(resizable(text), tutti::any_peer);
      co_await work.wait();
      CHECK((r.rank == 0 || (text == hello && work.received().count == 5000)));

      using Point = std::array<short, 3>;
      const std::vector<Point> own(static_cast<std::size_t>(1 + (100 * r.rank)), Point{1, 2, 3});
      std::vector<Point> points;
      Counts counts;
      co_await r.world.all_gather(own, resizable(points, counts));
      CHECK((points == std::vector(102, Point{1, 2, 3}) && counts == Counts{1, 101}));
    });
  }

  TEST_CASE("more than a resizable output takes fails the group, and writes nothing") {
    spmd(On::both, {2}, [](Rank& r) -> Task {
      const Ints in = r.ints(2000, 1);
      const Ints out = r.ints(r.rank == 0 ? 1999 : 2000, 0);
      const tutti::Layout layout{{1000, 1000}};
      Counts counts;
      CHECK_ERROR(co_await outcome(r.world.all_to_all_v(in, layout, resizable(out, counts))),
                  Errc::mismatch, "is sent 8000 bytes in all_to_all_v #1, but its resizable");
      CHECK((r.rank == 1 || out.all(0)));
    });
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::vector<int> values(r.rank == 0 ? 26 : 0);
      const tutti::Work work =
          r.rank == 0 ? r.world.send(values, 1) : r.world.recv(resizable(values).up_to(100), 0);
      co_await outcome_of(work);
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::mismatch, "takes 100; give it more");
      CHECK((r.rank == 0 || values.empty()));
    });
  }

  TEST_CASE("ranks that differ in the form of a call get a mismatch") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::vector<int> values(256);  // As large as what a resizable broadcast sends first.
      const tutti::Work work =
          r.rank == 0 ? r.world.broadcast(values, 0) : r.world.broadcast(resizable(values), 0);
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "#1 (int32, resizable, root 0)");
    });
    spmd(On::host, {2}, [](Rank& r) -> Task {
      std::vector<int> all;
      const tutti::Work work = r.rank == 0 ? r.world.gather(r.rank, resizable(all), 0)
                                           : r.world.all_gather(r.rank, resizable(all));
      CHECK_ERROR(co_await outcome_of(work), Errc::mismatch, "called gather #1 (int32, resizable");
    });
  }

  TEST_CASE("a resizable output is refused where it cannot work") {
    spmd(On::both, {1}, [](Rank& r) -> Task {
      std::vector<int> values(4);
      std::vector<float> floats;
      Counts counts;
      CHECK_ERROR(co_await outcome(r.world.all_gather(values, resizable(values))),
                  Errc::invalid_argument, "lies in the resizable output");
      CHECK_ERROR(co_await outcome(r.world.all_gather(values, resizable(floats))),
                  Errc::invalid_argument, "give them one type");
      const tutti::Buffer sizeless(values.data(), 4, tutti::DataType::opaque, tutti::Memory::host);
      CHECK_ERROR(co_await outcome(r.world.broadcast(sizeless, 0)), Errc::invalid_argument,
                  "does not give an element's size");
      if (r.gpu == nullptr) co_return;
      const Ints room = r.ints(4, 0);
      CHECK_ERROR(co_await outcome(r.world.broadcast(resizable(room, counts), 0)),
                  Errc::invalid_argument, "a resizable broadcast is for host memory only");
    });
  }
}

}  // namespace test
