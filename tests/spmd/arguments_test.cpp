// The forms that a call's arguments may take: single values, structs, layouts and tags.

#include <array>
#include <complex>
#include <stop_token>

#include "support/spmd.hpp"

namespace test {
namespace {

struct Particle {
  int owner;
  int serial;
  std::array<char, 4> name;

  bool operator==(const Particle&) const = default;
};

/// Particles in the memory of the backend under test.
class Particles {
 public:
  Particles(const Rank& r, std::size_t count) : block_(r.gpu, count * sizeof(Particle)) {
    std::vector<Particle> values(count);
    for (int serial = 0; Particle& each : values) each = {r.rank, serial++, {"abc"}};
    block_.write(std::as_bytes(std::span(values)));
    auto* const data = reinterpret_cast<Particle*>(block_.data());
    all =
        r.gpu == nullptr ? tutti::Buffer(std::span(data, count)) : tutti::device_span(data, count);
  }

  /// Whether `count` of them from `offset` are those that `owner` had from `serial`.
  [[nodiscard]] bool has(int offset, int count, int owner, int serial) const {
    std::vector<Particle> values(all.count());
    block_.read(std::as_writable_bytes(std::span(values)));
    return std::ranges::all_of(
        std::span(values).subspan(static_cast<std::size_t>(offset),
                                  static_cast<std::size_t>(count)),
        [&](const Particle& each) { return each == Particle{owner, serial++, {"abc"}}; });
  }

  tutti::Buffer all;

 private:
  Block block_;
};

Task move_particles(const Rank& r, int each) {
  const tutti::Group& g = r.world;
  const auto count = static_cast<std::size_t>(each);
  const int last = r.size - 1;
  const Particles in(r, count * static_cast<std::size_t>(r.size));
  const Particles out(r, in.all.count());
  const tutti::Buffer first = in.all.part(0, count);

  co_await g.all_to_all(in.all, out.all);
  CHECK(out.has(last * each, each, last, r.rank * each));
  co_await g.all_gather(first, out.all);
  CHECK((out.has(0, each, 0, 0) && out.has(last * each, each, last, 0)));
  co_await g.scatter(in.all, out.all.part(0, count), last);
  CHECK(out.has(0, each, last, r.rank * each));

  // Rank 0 gives one fewer, and the blocks lie in reverse order.
  std::vector<int> counts(static_cast<std::size_t>(r.size), each);
  std::vector<long> offsets;
  for (int rank = last; rank >= 0; --rank) offsets.push_back(long{rank} * each);
  --counts[0];
  co_await g.all_gather_v(in.all.part(0, r.rank == 0 ? count - 1 : count), out.all,
                          {counts, offsets});
  CHECK(out.has(last * each, each - 1, 0, 0));
  CHECK(out.has(0, each - 1, last, 0));

  const tutti::Work pass =
      g.batch().send(first, r.next()).recv(out.all.part(0, count), r.previous()).start();
  co_await pass.wait();
  CHECK((pass.received().count == count && out.has(0, each, r.previous(), 0)));
  co_await g.broadcast(in.all, last);
  CHECK(in.has(0, each * r.size, last, 0));
}

Task move_few_and_many(Rank& r) {
  co_await move_particles(r, 2);
  co_await move_particles(r, 9001);
}

/// A view of the user's own, which must keep converting to the memory that it points to.
struct OwnView {
  operator tutti::Buffer() const { return std::span(data, 2); }
  int* data;
};

template <class T>
constexpr bool is_input = std::is_convertible_v<T, tutti::ConstBuffer>;
static_assert(is_input<const double&> && is_input<Particle&> && !is_input<double>);
static_assert(!std::is_convertible_v<const double&, tutti::Buffer>);
static_assert(!is_input<float*&> && !is_input<tutti::Options&> && !is_input<tutti::Layout&>);
static_assert(!tutti::Element<std::string_view> && !tutti::Element<std::span<int>>);

}  // namespace

TEST_SUITE("conformance") {
  TEST_CASE("structs move, and are counted in elements") {
    conformance(move_few_and_many);
    spmd(On::host, {11}, move_few_and_many);
  }

  TEST_CASE("a single value is a buffer") {
    spmd(On::host, {1, 3}, [](Rank& r) -> Task {
      double loss = r.rank + 1;
      tutti::Options named;
      named.op = tutti::Op::max;
      co_await r.world.all_reduce(loss, named);
      CHECK(loss == r.size);

      Particle header{r.rank, 5, {"top"}};
      co_await r.world.broadcast(header, r.size - 1);
      CHECK(header == Particle{r.size - 1, 5, {"top"}});

      const std::size_t own = 10;
      std::size_t before = 99;
      co_await r.world.exclusive_scan(own, before);
      CHECK(before == own * static_cast<std::size_t>(r.rank));

      std::array pair{1, 2};
      OwnView view{pair.data()};
      co_await r.world.all_reduce(view);
      CHECK(pair == std::array{r.size, 2 * r.size});
    });
  }

  TEST_CASE("a layout takes numbers in braces, and keeps them") {
    spmd(On::both, {3}, [](Rank& r) -> Task {
      const std::size_t two = 2;
      const tutti::Layout named{.counts = {1, two, 3L}, .offsets = {5, 3, 0}};
      const Ints in = r.ints(static_cast<std::size_t>(r.rank) + 1, r.rank);
      const Ints out = r.ints(6, -1);
      co_await r.world.all_gather_v(in, out, named);
      CHECK(out.values() == std::vector{2, 2, 2, 1, 1, 0});
      co_await r.world.all_gather_v(in, out, {{1, 2, 3}});
      CHECK(out.values() == std::vector{0, 1, 1, 2, 2, 2});
      CHECK_ERROR(co_await outcome(r.world.all_gather_v(in, out, {{1, -2, 3}})),
                  Errc::invalid_argument, "gives rank 1 -2 elements");
    });
  }

  TEST_CASE("elements of another size are a mismatch, although the bytes are as many") {
    using Pair = std::array<int, 2>;
    spmd(On::both, {2, 3}, [](Rank& r) -> Task {
      const Ints memory = r.ints(6, 0);
      const tutti::Memory kind = tutti::Buffer(memory).memory();
      const tutti::Buffer buffer =
          r.rank == 0 ? tutti::Buffer(static_cast<Pair*>(memory.data()), 3, kind)
                      : tutti::Buffer(static_cast<Particle*>(memory.data()), 2, kind);
      const tutti::Error error = co_await outcome(r.world.broadcast(buffer, 0));
      CHECK_ERROR(error, Errc::mismatch, "(3 opaque[8], root 0)");
      CHECK_HAS(error.what(), "(2 opaque[12], root 0)");
    });
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const Pair sent{};
      std::array<Pair, 1> message{sent};
      Particle room{};
      (r.rank == 0 ? r.world.send(message, 1) : r.world.recv(room, 0)).detach();
      CHECK_ERROR(co_await outcome(r.world.failed()), Errc::mismatch, "send (1 opaque[8], tag 0)");
    });
  }

  TEST_CASE("collectives of one shape in opposite orders are a mismatch if they have tags") {
    spmd(On::both, {2, 5}, [](Rank& r) -> Task {
      const Ints first = r.ints(3, 1);
      co_await r.world.all_reduce(first, {.tag = 7});
      CHECK(first.all(r.size));
      co_await r.meet();
      const int tag = r.rank == 1 ? 0 : INT32_MAX;
      CHECK_ERROR(co_await outcome(r.world.all_reduce(first, {.tag = tag})), Errc::mismatch,
                  "(3 int32, sum, tag 2147483647)");
    });
  }

  TEST_CASE("a scan that differs succeeds on no rank, not even the first") {
    const auto body = [](Rank& r) -> Task {
      const Ints values = r.ints(r.rank + 1 == r.size ? 99999 : 100000, 1);
      CHECK_ERROR(co_await outcome(r.world.scan(values, values)), Errc::mismatch, "99999 int32");
    };
    spmd(On::host, {2, 5}, body);
  }

  TEST_CASE("arithmetic that has no meaning is refused") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      using tutti::Op;
      const tutti::Group& g = r.world;
      const auto refused = [](const tutti::Work& work, std::string_view words) {
        CHECK_THROWS_WITH(work.sync(), doctest::Contains(std::string(words).c_str()));
      };
      float number = 1;
      Particle particle{};
      bool flag = false;
      std::complex<double> complex;
      tutti::Indexed<int> indexed{};
      const std::span bytes = std::as_writable_bytes(std::span(&number, 1));
      constexpr auto add = [](int a, int b) { return a + b; };
      refused(g.all_reduce(bytes), "sum has no meaning for std::byte");
      refused(g.all_reduce(bytes, {.op = Op::max}), "max has no meaning for std::byte");
      refused(g.all_reduce(particle), "sum has no meaning for opaque[12]");
      refused(g.all_reduce(number, {.op = Op::bit_or}), "bit_or has no meaning for float32");
      refused(g.all_reduce(flag, {.op = Op::avg}), "avg has no meaning for boolean");
      refused(g.all_reduce(complex, {.op = Op::min}), "give one of sum, prod, avg");
      refused(g.all_reduce(indexed), "give one of min, max");
      refused(g.scan(number, number, {.op = Op::avg}), "a scan does not take avg");
      refused(g.all_reduce(number, {.function = add}), "takes int32, but the buffers hold float32");
      refused(g.all_reduce(number, {.op = Op::max, .function = add}), "choose one");
      refused(g.broadcast(number, 0, {.function = add}), "does not reduce");
      co_await g.all_reduce(bytes, {.op = Op::bit_xor});
      CHECK(number == 0);
    });
  }

  TEST_CASE("a batch tells what each of its receives got") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      const Ints sent = r.ints(static_cast<std::size_t>(r.rank) + 1, 0);
      const Ints left = r.ints(5, 0);
      const Ints right = r.ints(5, 0);
      const tutti::Work work = r.world.batch()
                                   .recv(left, tutti::any_peer, {.tag = 4})
                                   .barrier()
                                   .send(sent, r.next(), {.tag = 4})
                                   .send(sent, r.previous())
                                   .recv(right, r.next())
                                   .start();
      co_await work.wait();
      const auto status = [&](std::size_t index) {
        const tutti::Received each = work.received(index);
        return std::array{each.peer, each.tag, static_cast<int>(each.count)};
      };
      CHECK(status(0) == std::array{r.previous(), 4, r.previous() + 1});
      CHECK(status(1) == std::array{r.next(), 0, r.next() + 1});
      CHECK(status(2) == std::array{-1, 0, 0});
    });
  }

  TEST_CASE("a stop token cancels a work, before or after it is given, and from any thread") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      int never = 0;
      const std::stop_source early;
      const std::stop_source late;
      const std::stop_source unused;
      co_await r.world.barrier().cancel_on(early.get_token());
      early.request_stop();
      CHECK_ERROR(co_await outcome(r.world.recv(never, r.next()).cancel_on(early.get_token())),
                  Errc::cancelled, "recv");

      const tutti::Work named = r.world.recv(never, r.next());
      named.cancel_on(late.get_token());
      named.cancel_on(unused.get_token());
      CHECK(!named.done());
      const std::jthread other([&] { late.request_stop(); });
      CHECK_ERROR(co_await outcome_of(named), Errc::cancelled, "recv");
      CHECK_OK(co_await outcome(r.world.barrier()));
    });
  }

  TEST_CASE("a subgroup has the list's order, and needs only its members") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const std::vector members{3, 0, 2};
      if (r.rank == 1) {
        CHECK_ERROR(co_await outcome(r.world.subgroup(members)), Errc::invalid_argument,
                    "this is rank 1, which is not listed");
        CHECK_ERROR(co_await outcome(r.world.subgroup({1, 4})), Errc::invalid_argument,
                    "rank 4 is not in");
        CHECK_ERROR(co_await outcome(r.world.subgroup({1, 1})), Errc::invalid_argument,
                    "listed twice");
        CHECK((co_await r.world.subgroup({1})).size() == 1);
      }
      for (int round = 0; round < 2 && r.rank != 1; ++round) {
        const tutti::Group group = co_await r.world.subgroup(members);
        const Ints own = r.ints(1, r.rank);
        const Ints all = r.ints(3, -1);
        co_await group.all_gather(own, all);
        CHECK((all.values() == members && group.world_rank(group.rank()) == r.rank));
        if (round == 0) co_await group.shutdown(generous);
      }
      co_await r.world.barrier();
    });
  }

  TEST_CASE("a subgroup that a member never joins times out, and its parent goes on") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      if (r.rank == 0) {
        CHECK_ERROR(co_await outcome(r.world.subgroup({0, 2}, {.op_timeout = 200ms})),
                    Errc::timed_out, "rank 2");
      }
      CHECK_OK(co_await outcome(r.world.barrier()));
    });
  }
}

}  // namespace test
