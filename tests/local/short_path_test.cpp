// Small calls that end within the call, and `sync()` on the calling thread.

#include <array>
#include <future>
#include <random>
#include <tuple>

#include "core/plain_call.hpp"
#include "core/validate.hpp"
#include "support/checks.hpp"
#include "support/cluster.hpp"

namespace test {
namespace {

using tutti::core::Kind;

auto fields_of(const tutti::core::Call& c) {
  return std::tuple(c.kind, c.type, c.op, c.wide, c.peer, c.tag, c.scale, c.in.data, c.in.count,
                    c.in.each, c.out.data, c.out.count, c.out.each);
}

struct NoControl final : tutti::core::GroupControl, tutti::core::WorkObserver {
  using Group = tutti::core::GroupState;
  void tell_failure(const Group& /*group*/) override {}
  void tell_final_counters(const Group& /*group*/,
                           tutti::core::FinalCounters /*counters*/) override {}
  void tell_refusal(const Group& /*group*/, const tutti::core::CallId& /*call*/,
                    const tutti::core::ErrorInfo& /*cause*/) override {}
  [[nodiscard]] bool holds_lease(const Group& /*group*/,
                                 tutti::core::TimePoint /*now*/) const override {
    return true;
  }
  std::shared_ptr<tutti::core::Fence> fence() override { return {}; }
  void note_chained_groups() override {}
  bool inquire(tutti::core::WorkState& /*work*/) override { return false; }
  void check_calls(Group& /*group*/) override {}
  void note_end(tutti::core::WorkState& /*work*/, tutti::core::TimePoint /*when*/) override {}
  void note_failure(const Group& /*group*/) override {}
  void note_start(tutti::core::WorkState& /*work*/) override {}
};

/// Makes random requests, most of them nearly right, for rank 1 of 3.
template <Kind TheKind>
void compare_with_full_checks() {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
  const auto below = [&](std::size_t limit) { return random() % limit; };
  const auto seldom = [&] { return below(25) == 0; };
  std::array<int, 16> memory{};
  const auto any_buffer = [&] {
    auto* const start = reinterpret_cast<std::byte*>(&memory.at(2 * below(6)));
    return tutti::Buffer(
        seldom() ? nullptr : start + (seldom() ? 1 : 0), seldom() ? below(8) : 2 + (4 * below(2)),
        seldom() ? static_cast<tutti::DataType>(below(24)) : tutti::DataType::int32,
        seldom() ? tutti::Memory::device : tutti::Memory::host);
  };
  NoControl control;
  const auto runtime = std::make_shared<tutti::core::Runtime>(tutti::EngineOptions{});
  tutti::core::GroupInfo info;
  info.rank = 1;
  info.members = {0, 1, 2};
  const auto group = std::make_shared<tutti::core::GroupState>(runtime, info, control, control);

  tutti::core::Call call;
  int accepted = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    tutti::detail::Request request{.kind = TheKind};
    if (TheKind != Kind::barrier) request.in = request.out = any_buffer();
    if (TheKind != Kind::barrier && TheKind != Kind::broadcast) request.out = any_buffer();
    if (tutti::core::traits(TheKind).root != tutti::core::Root::none)
      request.peer = static_cast<int>(below(5)) - 1;
    const tutti::Options options{.op = static_cast<tutti::Op>(below(10)),
                                 .on = seldom() ? tutti::Stream(nullptr) : tutti::Stream(),
                                 .timeout = seldom() ? -1s : 1s,
                                 .tag = seldom() ? 1 : 0,
                                 .scale = seldom() ? 2.0 : 1.0,
                                 .wide = seldom()};
    if (!tutti::core::make_plain_call<TheKind>(request, options, 1, 3, call)) continue;
    ++accepted;
    tutti::core::WorkState work;
    work.group = group;
    add_call(work, request, options);
    set_options(work, options);
    REQUIRE_MESSAGE(!work.validation_error, "kind ", int(TheKind), ", trial ", trial);
    REQUIRE((work.memory == tutti::Memory::host && fields_of(call) == fields_of(work.calls[0])));
  }
  CHECK(accepted > 50);
}

/// Two ranks. Rank 0's executor runs only when the test runs it, and rank 1 has its own thread.
struct StoppedLoop {
  StoppedLoop() {
    const std::string address = port.address();
    const auto other_join = other_engine.join({.rank = 1, .size = 2, .address = address});
    const auto join = engine.join({.rank = 0, .size = 2, .address = address});
    run_until([&] { return join.done() && other_join.done(); });
    world = join.sync();
    other = other_join.sync();
  }
  StoppedLoop(const StoppedLoop&) = delete;
  StoppedLoop& operator=(const StoppedLoop&) = delete;
  ~StoppedLoop() {  // NOLINT(bugprone-exception-escape): a shutdown does not fail
    const auto other_end = other_engine.shutdown(generous);
    const auto end = engine.shutdown(generous);
    run_until([&] { return end.done() && other_end.done(); });
  }

  void run_until(const std::function<bool()>& condition) {
    CHECK(eventually([&] {
      context.restart();
      context.poll();
      return condition();
    }));
  }

  Port port;
  asio::io_context context;
  tutti::Engine engine{context.get_executor()};
  tutti::Engine other_engine{tutti::own_thread};
  tutti::Group world;
  tutti::Group other;
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the quick checks accept only what the full ones do, and make the same call") {
    []<std::size_t... Index>(std::index_sequence<Index...>) {
      (compare_with_full_checks<Kind(Index)>(), ...);
    }(std::make_index_sequence<static_cast<std::size_t>(Kind::barrier) + 1>());
  }
}

TEST_SUITE("local") {
  TEST_CASE_FIXTURE(StoppedLoop, "a small call whose peer is there ends at once, and is recorded") {
    std::array<std::array<int, 1>, 3> own{{{1}, {2}, {3}}};
    std::vector<tutti::Work> works;
    for (auto& value : own) {
      std::array theirs{10};
      const tutti::Work first = other.all_reduce(theirs);
      CHECK(works.emplace_back(world.all_reduce(value)).done());
      CHECK_OK(result(first));
      CHECK(theirs == value);
    }
    for (int i = 0; const tutti::Work& work : works) {
      CHECK(own.at(static_cast<std::size_t>(i))[0] == 11 + i);
      CHECK(work.number() == ++i);
    }
    const tutti::Metrics metrics = engine.metrics();
    REQUIRE(metrics.operations.size() == 1);
    CHECK((metrics.operations[0].succeeded == 3 && metrics.operations[0].bytes == 12));
  }

  TEST_CASE_FIXTURE(StoppedLoop, "the handler of such a call still runs later, on its executor") {
    const tutti::Work first = other.barrier();
    bool has_run = false;
    world.barrier()([&](const tutti::Error& error) {
      has_run = !error && context.get_executor().running_in_this_thread();
    });
    CHECK_OK(result(first));
    CHECK(!has_run);
    run_until([&] { return has_run; });
  }

  TEST_CASE_FIXTURE(StoppedLoop, "it also runs if the engine ends first") {
    const tutti::Work first = other.barrier();
    bool has_run = false;
    world.barrier()([&](const tutti::Error& error) { has_run = !error; });
    CHECK_OK(result(first));
    engine = tutti::Engine(context.get_executor());
    run_until([&] { return has_run; });
  }

  TEST_CASE_FIXTURE(StoppedLoop, "a chain of such calls lets other handlers run") {
    bool other_has_run = false;
    bool has_ended = false;
    const auto give_up = Clock::now() + generous;
    std::function<void(tutti::Error)> next = [&](const tutti::Error& error) {
      has_ended = error || other_has_run || Clock::now() > give_up;
      if (has_ended) return;
      asio::post(context, [&] { other_has_run = true; });
      const tutti::Work first = other.barrier();
      world.barrier()(next);
      first.sync();
    };
    next({});
    other_has_run = false;
    run_until([&] { return has_ended; });
    CHECK(Clock::now() < give_up);
  }

  TEST_CASE_FIXTURE(StoppedLoop, "sync() makes progress without the engine's executor") {
    const std::vector sent(20000, 7);
    std::vector received(sent.size(), 0);
    CHECK_OK(result(other.send(sent, 0)));
    CHECK_OK(result(world.recv(received, 1, {.timeout = generous})));
    CHECK((received == sent));
  }

  TEST_CASE("after a sync(), a work still ends however it is waited for") {
    Cluster cluster(2, false);
    cluster.join();
    std::array<std::vector<int>, 2> values{std::vector(50000, 1), std::vector(50000, 1)};
    const auto start = [&](int rank) {
      return cluster[rank].world.all_reduce(values.at(static_cast<std::size_t>(rank)),
                                            {.op = tutti::Op::max});
    };
    for (int round = 0; round < 200; ++round) {
      const tutti::Work other = start(1);
      const tutti::Work work = start(0);
      if (round % 4 == 1) CHECK(eventually([&] { return work.done(); }));
      if (round % 4 == 3)
        CHECK(work.wait(asio::use_future).wait_for(generous) == std::future_status::ready);
      CHECK_OK(result(work));
      CHECK_OK(result(other));
    }
  }
}

}  // namespace test
