// Engines, joining, metrics, dumps and tutti::run.

#include <array>
#include <barrier>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "check.hpp"

namespace user {
namespace {

net::awaitable<void> sum_alone(tutti::Engine& engine) {
  const tutti::Group group = co_await engine.join();
  expect(group.rank() == 0 && group.size() == 1 && group.local_rank() == 0);
  Ints values(2, 3);
  co_await group.all_reduce(values);
  expect(values == Ints{3, 3});
}

void on_my_loop() {
  net::io_context context;
  tutti::Engine engine(context.get_executor());
  expect(engine.get_executor() == net::any_io_executor(context.get_executor()));
  auto ended = net::co_spawn(context, sum_alone(engine), net::use_future);
  context.run();  // An idle engine lets it return.
  ended.get();
  bool clean = false;
  engine.shutdown(ample)(
      [&](tutti::Error error, tutti::ShutdownReport report) { clean = !error && report.clean(); });
  context.restart();
  context.run();
  expect(clean && fails_with(Errc::closed, engine.join()));

  const auto make = [&] { tutti::Engine(context.get_executor(), {.liveness_timeout = -1s}); };
  expect(thrown_by(make).code() == Errc::invalid_argument);
}

void without_a_shutdown() {
  std::atomic<int> warnings = 0;
  auto count = [&](tutti::LogLevel level, std::string_view /*line*/) {
    if (level == tutti::LogLevel::warning) ++warnings;
  };
  Ints in(1);
  tutti::Work pending;
  {
    tutti::Engine engine(tutti::OwnThread{},
                         {.log = count, .max_pending = 1, .trace_directory = "off"});
    const tutti::Group group = engine.join({.rank = 0, .size = 1}, Where::current()).sync();
    pending = group.recv(in, 0, {.timeout = tutti::no_deadline});
    expect(fails_with(Errc::queue_full, group.recv(in, 0)) && engine.metrics().pending == 1);
  }
  expect(error_of(pending) && warnings == 1);
}

void through_my_all_gather(tutti::HostTransport transport) {
  std::barrier<> both(2);
  std::array<std::span<const std::byte>, 2> shares;
  const auto take_part = [&](int rank) {
    auto gather = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
      shares.at(static_cast<std::size_t>(rank)) = mine;
      both.arrive_and_wait();
      std::ranges::copy(shares[1], std::ranges::copy(shares[0], all.begin()).out);
      both.arrive_and_wait();
    };
    tutti::Engine engine(tutti::own_thread, patient_engine);
    const tutti::JoinOptions options{.rank = rank,
                                     .size = 2,
                                     .transport = transport,
                                     .reproducible = true,
                                     .strict = true,
                                     .name = "mine",
                                     .secret = "known to both of the ranks",
                                     .all_gather = gather};
    const tutti::Group group = engine.join(options).sync();
    Ints sum{rank + 1};
    group.all_reduce(sum).sync();
    expect(group.rank() == rank && group.local_rank() == rank && sum[0] == 3);
    expect(engine.shutdown(ample).sync().clean());
  };
  const std::jthread other(take_part, 1);
  take_part(0);
}

void series(const std::string& text) {
  const auto has = [&](const std::string& name, const std::vector<std::string>& parts) {
    for (auto at = text.find('\n' + name); at != std::string::npos;
         at = text.find('\n' + name, at + 1)) {
      const std::string line = text.substr(at, text.find('\n', at + 1) - at);
      const auto is_there = [&](const auto& part) { return line.find(part) != std::string::npos; };
      if (std::ranges::all_of(parts, is_there)) return true;
    }
    return false;
  };
  const std::string operation = R"(operation="all_reduce")";
  const std::string memory = R"(memory="host")";
  expect(has("tutti_works_total{", {operation, memory, R"(outcome="succeeded")", "} 2"}));
  expect(has("tutti_works_total{", {R"(operation="recv")", R"(outcome="failed")", "} 1"}));
  expect(has("tutti_works_total{", {R"(operation="batch")"}));
  expect(has("tutti_bytes_total{", {operation, memory, "} 32"}));
  expect(has("tutti_work_duration_seconds_bucket{", {operation, memory, R"(le="+Inf")", "} 2"}));
  expect(has("tutti_work_duration_seconds_sum{", {operation, memory}));
  expect(has("tutti_work_duration_seconds_count{", {operation, memory, "} 2"}));
  expect(has("tutti_works_pending 0", {}) && has("tutti_group_failures_total 0", {}));
  expect(has("tutti_recoveries_total 0", {}));
  for (const char* type :
       {"tutti_works_total counter", "tutti_bytes_total counter", "tutti_works_pending gauge",
        "tutti_work_duration_seconds histogram", "tutti_group_failures_total counter",
        "tutti_recoveries_total counter"}) {
    expect(has("# TYPE ", {type}));
  }
}

void metrics_and_dumps(const std::filesystem::path& folder) {
  tutti::Engine first(tutti::own_thread);
  tutti::Engine engine = std::move(first);
  const tutti::Group group = engine.join().sync();
  Ints values(4);
  group.all_reduce(values).sync();
  group.all_reduce(values).sync();
  group.batch().barrier().all_reduce(values).start().sync();
  expect(fails_with(Errc::timed_out, group.recv(values, 0, {.timeout = 1ms})));

  using Kind = tutti::OperationMetrics;
  const tutti::Metrics metrics = engine.metrics();
  const auto found = std::ranges::find(metrics.operations, "all_reduce", &Kind::operation);
  const Kind kind = found != metrics.operations.end() ? *found : Kind{};
  expect(kind.memory == tutti::Memory::host && kind.succeeded == 2 && kind.failed == 0);
  expect(kind.bytes == 32 && kind.time >= 0ns && kind.latencies.size() == Kind::buckets);
  expect(std::accumulate(kind.latencies.begin(), kind.latencies.end(), std::uint64_t{0}) == 2);
  static_assert(Kind::bound(0) == 1us && Kind::bound(10) == 1024us);
  static_assert(Kind::bound(Kind::buckets - 1) == std::chrono::nanoseconds::max());
  series('\n' + metrics.prometheus());

  engine.dump().sync();  // main() has made `folder` the one for temporary files.
  expect(!std::filesystem::is_empty(folder));
  engine.dump((folder / "named").string(), Where::current()).sync();
  expect(!std::filesystem::is_empty(folder / "named"));
  expect(fails_with(Errc::io_error, engine.dump("/dev/null/folder")));
  expect(engine.shutdown(ample).sync().clean());
}

net::awaitable<void> give_up(tutti::Engine& engine) {
  co_await sum_alone(engine);
  throw std::runtime_error("this job fails on purpose");
}

}  // namespace

void check_engines(const std::filesystem::path& folder) {
  metrics_and_dumps(folder);
  on_my_loop();
  without_a_shutdown();
  through_my_all_gather(tutti::HostTransport::automatic);
  through_my_all_gather(tutti::HostTransport::tcp);
  expect(tutti::run(sum_alone) == 0);
  expect(tutti::run(give_up, {.engine = patient_engine, .drain = ample}) == 1);
}

}  // namespace user
