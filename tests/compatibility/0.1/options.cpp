// Each option struct: its defaults, and all its fields in their order.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "check.hpp"

namespace user {
namespace {

// GCC 12 would destroy any other temporary twice inside a `co_await`.
template <class... Types>
constexpr bool are_trivially_destructible = (std::is_trivially_destructible_v<Types> && ...);
static_assert(are_trivially_destructible<tutti::Options, tutti::NcclOptions, tutti::JoinOptions,
                                         tutti::RecoverOptions, tutti::GroupOptions,
                                         tutti::EngineOptions, tutti::RunOptions, tutti::Layout>);

constexpr bool lasts(tutti::Timeout timeout, tutti::Timeout::Duration length) {
  return timeout && timeout.value_or(0s) == length;
}

static_assert(!tutti::Timeout() && tutti::Timeout().value_or(1s) == 1s);
static_assert(lasts(0s, 0s) && lasts(1.5s, 1500ms) && lasts(2h, 120min));
static_assert(tutti::no_deadline.value_or(0s) > std::chrono::years(99));
static_assert(!tutti::Stream() && tutti::Stream(nullptr) &&
              tutti::Stream(nullptr).handle() == nullptr);
static_assert(tutti::any_peer < 0 && tutti::no_rank < 0 && tutti::no_color < 0);
static_assert(tutti::no_rank != tutti::any_peer);
static_assert(tutti::no_gpu < 0 && tutti::local_gpu < 0 && tutti::no_gpu != tutti::local_gpu);
static_assert(tutti::HostTransport::automatic != tutti::HostTransport::shm);
static_assert(tutti::Launch::queued != tutti::Launch::nonblocking);

void defaults() {
  const tutti::Options call;
  expect(call.op == tutti::Op::sum && !call.after && !call.on && !call.timeout);
  expect(call.tag == 0 && call.label.empty() && call.scale == 1 && !call.wide);
  const tutti::NcclOptions nccl;
  expect(!nccl.min_ctas && !nccl.max_ctas && !nccl.stream_priority);
  const tutti::JoinOptions join;
  expect(!join.rank && !join.size && join.address.empty() && join.device == tutti::no_gpu);
  expect(lasts(join.timeout, 5min) && lasts(join.op_timeout, 10min));
  expect(lasts(join.cancel_grace, 1s) && !join.transport && !join.reproducible && !join.strict);
  expect(!join.external_store && join.name == "world" && join.secret.empty() && !join.all_gather);
  const tutti::RecoverOptions recover;
  expect(lasts(recover.window, 30s) && !recover.min_ranks && lasts(recover.timeout, 5min));
  const tutti::GroupOptions group;
  expect(group.name.empty() && !group.op_timeout && !group.cancel_grace && !group.nccl.max_ctas);
  const tutti::EngineOptions engine;
  expect(lasts(engine.liveness_timeout, 30s) && !engine.log && engine.max_pending == 65536);
  expect(engine.launch == tutti::Launch::automatic && !engine.exit_when_stuck);
  expect(engine.trace_directory.empty());
  const tutti::RunOptions run;
  expect(lasts(run.drain, 30s) && lasts(run.signal_drain, 3s));
  const tutti::testing::WorldOptions world;
  expect(lasts(world.liveness_timeout, 2s) && lasts(world.op_timeout, 30s) && !world.log);
  const tutti::Layout layout;
  expect(layout.counts.empty() && layout.offsets.empty());
}

void ignore_line(tutti::LogLevel /*level*/, std::string_view /*line*/) {}

void fields() {
  const std::string text = "a text of 16 bytes or more";
  const tutti::Options call{.op = tutti::Op::premul_sum,
                            .after = nullptr,
                            .on = tutti::Stream(),
                            .timeout = tutti::no_deadline,
                            .tag = 1,
                            .label = text,
                            .scale = 0.5,
                            .wide = true};
  expect(call.after && !call.on && call.label == text);
  const tutti::JoinOptions join{
      .rank = 0,
      .size = std::optional(1),
      .address = text,
      .device = tutti::local_gpu,
      .timeout = 1s,
      .op_timeout = 2s,
      .cancel_grace = 3s,
      .transport = tutti::HostTransport::tcp,
      .reproducible = true,
      .strict = true,
      .external_store = true,
      .name = text,
      .nccl = {.min_ctas = 1, .max_ctas = 2, .stream_priority = -1},
      .secret = text,
      .all_gather = [](std::span<const std::byte> /*mine*/, std::span<std::byte> /*all*/) {}};
  expect(join.rank == 0 && join.nccl.stream_priority == -1 && join.all_gather);
  const tutti::RecoverOptions recover{.window = 1s, .min_ranks = 2, .timeout = 3s};
  expect(recover.min_ranks == 2);
  const tutti::GroupOptions group{
      .name = text, .op_timeout = 1s, .cancel_grace = 2s, .nccl = join.nccl};
  expect(group.nccl.min_ctas == 1);
  const tutti::RunOptions run{.engine = {.liveness_timeout = 1s,
                                         .log = ignore_line,
                                         .max_pending = 2,
                                         .launch = tutti::Launch::queued,
                                         .exit_when_stuck = 3s,
                                         .trace_directory = text},
                              .drain = 4s,
                              .signal_drain = 5s};
  expect(run.engine.log && lasts(run.engine.exit_when_stuck, 3s));
  const tutti::testing::WorldOptions world{
      .liveness_timeout = 1s, .op_timeout = 2s, .log = run.engine.log};
  expect(static_cast<bool>(world.log));
}

void callbacks() {
  const auto function = &ignore_line;
  expect(static_cast<bool>(tutti::LogSink(function)));
  std::string heard;
  auto listen = [&](tutti::LogLevel level, std::string_view line) {
    if (level == tutti::LogLevel::error) heard = line;
  };
  const tutti::LogSink sink = listen;
  sink(tutti::LogLevel::error, "mine");
  sink(tutti::LogLevel::warning, "other");
  expect(heard == "mine");

  const auto copy =
      +[](std::span<const std::byte> mine, std::span<std::byte> all) { all[0] = mine[0]; };
  const tutti::AllGather gather = copy;
  const std::vector mine{std::byte{7}};
  std::vector<std::byte> all(1);
  gather(mine, all);
  expect(all == mine);
}

}  // namespace

void check_options() {
  defaults();
  fields();
  callbacks();
}

}  // namespace user
