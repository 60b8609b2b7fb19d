// What a timeout and a mismatch say.

#include <array>
#include <functional>

#include "support/clocks.hpp"
#include "support/spmd.hpp"

namespace test {
namespace {

using tutti::DataType;
using tutti::Group;
using tutti::Work;

/// The usual call, or with `odd`, one that differs from it.
using Call = std::function<Work(const Group&, const Ints& in, const Ints& out, bool odd)>;

tutti::Buffer typed(const Ints& values, std::size_t count, bool odd) {
  const tutti::Buffer part = values.part(0, count);
  return {part.data(), count, odd ? DataType::float32 : DataType::int32, part.memory()};
}

std::vector<std::pair<Call, std::array<const char*, 2>>> differing_calls() {
  using In = const Ints&;
  const auto whole = [](const Group& g) { return static_cast<std::size_t>(g.size()) * 10; };
  return {
      {[](auto& g, In a, In, bool odd) { return g.all_reduce(a.part(0, odd ? 998 : 1000)); },
       {"(998 int32", "(1000 int32"}},
      {[](auto& g, In a, In, bool odd) { return g.all_reduce(typed(a, 10, odd)); },
       {"10 float32", "10 int32"}},
      {[](auto& g, In a, In, bool odd) {
         return g.all_reduce(a, {.op = odd ? tutti::Op::max : tutti::Op::sum});
       },
       {"max", "sum"}},
      {[](auto& g, In a, In, bool odd) { return g.broadcast(a, odd ? 1 : 0); },
       {"root 1", "root 0"}},
      {[](auto& g, In a, In, bool odd) { return odd ? g.broadcast(a, 0) : g.all_reduce(a); },
       {"broadcast #1", "all_reduce #1"}},
      {[](auto& g, In a, In, bool odd) { return g.broadcast(typed(a, 10, odd), 0); },
       {"float32", "int32"}},
      {[](auto& g, In a, In b, bool odd) { return g.reduce(a, b, odd ? 1 : 0); },
       {"root 1", "root 0"}},
      {[=](auto& g, In a, In b, bool odd) {
         return g.gather(typed(a, 10, odd), typed(b, whole(g), odd), 0);
       },
       {"float32", "int32"}},
      {[=](auto& g, In a, In b, bool odd) {
         return g.scatter(a.part(0, whole(g)), b.part(0, 10), odd ? 1 : 0);
       },
       {"root 1", "root 0"}},
      {[](auto& g, In a, In b, bool odd) {
         std::vector<std::size_t> counts(static_cast<std::size_t>(g.size()), 10);
         if (odd) counts.front() = 9;
         return g.all_gather_v(a.part(0, 10), b, {counts});
       },
       {"all_gather_v #1", "int32"}},
  };
}

/// The last rank differs. It takes the calls from `first` to before `end`.
Task check_mismatches(Rank& r, Group parent, std::size_t first, std::size_t end) {
  const auto calls = differing_calls();
  for (std::size_t i = first; i < std::min(end, calls.size()); ++i) {
    const Group group = co_await parent.split(0, 0);
    const Ints in = r.ints(1000, 1);
    const Ints out = r.ints(1000, 1);
    co_await r.meet();
    const Work work = calls[i].first(group, in, out, r.rank == r.size - 1);
    const tutti::Error error = co_await outcome_of(work);
    for (const char* words : calls[i].second) CHECK_ERROR(error, Errc::mismatch, words);
    CHECK(std::ranges::count(culprits(error), r.size - 1) == 1);
    co_await until_released(work);
    co_await group.shutdown(generous);
  }
}

}  // namespace

TEST_SUITE("recovery") {
  TEST_CASE("a timeout names who never issued the operation, and tells late from stuck") {
    spmd(On::both, {4}, [](Rank& r) -> Task {
      const SlowClock slow;
      const Group group = co_await r.world.split(0, 0, {.name = "data"});
      const Ints value = r.ints(10, 1);
      co_await group.all_reduce(value, {.label = "first"});
      co_await r.meet();
      while (r.rank == 2 && !group.error()) std::this_thread::sleep_for(5ms);
      Work wait = r.rank % 3 == 0 ? group.all_reduce(value, {.timeout = 30ms}) : group.failed();
      const tutti::Error error = co_await outcome_of(wait);
      co_await group.shutdown(generous);
      check_timeout(error, {1, 2},
                    {"ranks 1-2 never issued it",
                     "is late, and its last call was all_reduce #1 [first] on 'data'",
                     "verdict_test.cpp:", "is stuck in its loop"});
    });
  }

  TEST_CASE("a timeout follows the chain through overlapping groups to the first cause") {
    spmd(On::host, {8}, [](Rank& r) -> Task {
      const SlowClock slow;
      const Group row = co_await r.world.split(r.rank / 4, 0, {.name = "row"});
      const Group column = co_await r.world.split(r.rank % 4, 0, {.name = "column"});
      const Ints value = r.ints(10, 0);
      for (int step = 1; step < 100; ++step) co_await row.all_reduce(value);
      co_await r.meet();
      const Work seen = r.rank == 0 ? Work() : r.meet();
      if (r.rank == 5) co_await seen.wait();
      co_await row.all_reduce(value);
      if (r.rank == 0) {
        const tutti::Error error = co_await outcome(column.barrier({.timeout = 30ms}));
        co_await r.meet();
        check_timeout(error, {5},
                      {"rank 4 waits in all_reduce #100 on 'row', and rank 5 never issued it; "
                       "the first cause: rank 5 (host",
                       "rank 4 is only waiting"});
      } else {
        co_await seen.wait();
      }
    });
  }

  TEST_CASE("a split that times out gives a verdict too") {
    spmd(On::host, {2}, [](Rank& r) -> Task {
      const SlowClock slow;
      const Group parent = co_await r.world.split(0, 0, {.op_timeout = 30ms});
      co_await r.meet();
      if (r.rank == 0) co_await parent.split(0, 0)(asio::as_tuple(asio::deferred));
      const tutti::Error error = co_await outcome(parent.failed());
      check_timeout(error, {1}, {"in split #1", "rank 1 never issued it"});
    });
  }

  TEST_CASE("collectives that wait for each other across groups time out as a wait cycle") {
    spmd(On::host, {3}, [](Rank& r) -> Task {
      const SlowClock slow;
      std::vector<Group> pairs;
      for (int first = 0; first < 3; ++first) {
        const bool in_pair = r.rank == first || r.previous() == first;
        pairs.push_back(co_await r.world.split(in_pair ? 0 : tutti::no_color, 0));
      }
      co_await r.meet();
      const Group own = pairs[static_cast<std::size_t>(r.rank)];
      const tutti::Error error = co_await outcome(own.barrier({.timeout = 30ms}));
      check_timeout(error, {0, 1, 2}, {"a wait cycle: rank"});
    });
  }

  TEST_CASE("on the host, no rank succeeds in a call that another has made differently") {
    spmd(On::host, {2, 3, 9}, [](Rank& r) { return check_mismatches(r, r.world, 0, SIZE_MAX); });
  }

  TEST_CASE("none does on the GPU") {
    spmd(On::gpu, {2}, [](Rank& r) { return check_mismatches(r, r.world, 0, 5); });
  }

  TEST_CASE("none does on the GPU once its paths are connected, where NCCL would finish the call") {
    spmd(On::gpu, {2, 4, 9}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      for (int round = 0; round < 3; ++round) co_await r.world.all_reduce(value, {.on = nullptr});
      co_await r.meet();
      const tutti::Options options{.op = r.rank == 1 ? tutti::Op::max : tutti::Op::sum,
                                   .on = nullptr};
      const tutti::Error error = co_await outcome(r.world.all_reduce(value, options));
      for (const char* words : {"int32, max)", "int32, sum)"})
        CHECK_ERROR(error, Errc::mismatch, words);
    });
  }

  TEST_CASE("a recv on the GPU that does not fit its send fails, and so does a strict send") {
    spmd(On::gpu, {2}, [](Rank& r) -> Task {
      for (const bool strict : {false, true}) {
        tutti::JoinOptions options = r.join_options;
        options.strict = strict && r.rank == 1;
        const Group group = co_await r.engine.join(options);
        const Ints value = r.ints(1000, 1);
        co_await group.connect();
        const Work work = r.rank == 1 ? group.recv(typed(value, 1000, strict), 0)
                                      : group.send(value.part(0, strict ? 1000 : 998), 1);
        const tutti::Error error = co_await outcome_of(work);
        const char* const words = strict ? "recv (1000 float32" : "send (998 int32";
        if (r.rank == 1 || strict) CHECK_ERROR(error, Errc::mismatch, words);
        CHECK_ERROR(co_await outcome(group.failed()), Errc::mismatch, words);
        co_await until_released(work);
      }
    });
  }

  TEST_CASE("an all_to_all_v in which one pair's counts differ succeeds on no rank") {
    spmd(On::both, {2, 4}, [](Rank& r) -> Task {
      const Ints in = r.ints(1000, 1);
      const Ints out = r.ints(1000, 0);
      const std::vector<std::size_t> taken(static_cast<std::size_t>(r.size), 10);
      std::vector given = taken;
      co_await r.world.all_to_all_v(in, {given}, out, {taken});
      co_await r.meet();
      if (r.rank == 0) given[1] = 9;
      CHECK_ERROR(co_await outcome(r.world.all_to_all_v(in, {given}, out, {taken})), Errc::mismatch,
                  "all_to_all_v #2");
    });
  }

  TEST_CASE("a rank whose loop is busy does not hold up its peers' success on the GPU") {
    spmd(On::gpu, {2, 9}, [](Rank& r) -> Task {
      const Ints value = r.ints(10, 1);
      co_await r.world.all_reduce(value);
      const Work sum = r.world.all_reduce(value, {.on = nullptr});
      if (r.rank == 0) {
        r.meet().sync();
      } else {
        co_await sum.wait();
        co_await r.meet();
      }
      co_await sum.wait();
      CHECK(value.all(r.size * r.size));
    });
  }
}

}  // namespace test
