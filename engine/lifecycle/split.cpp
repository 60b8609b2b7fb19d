#include <algorithm>
#include <string>
#include <vector>

#include "core/cancellation.hpp"
#include "core/util/hash.hpp"
#include "core/validate.hpp"
#include "lifecycle/group_init.hpp"

namespace tutti::lifecycle {
namespace {

using core::GroupState;
using core::Task;
using core::WorkRef;

constexpr std::size_t max_name = core::GroupInfo::max_name;

/// A color and a key for each rank of the parent.
class SplitKeys {
 public:
  SplitKeys(const GroupState& parent, int color, int key) : values_(2 * parent.members.size()) {
    std::ranges::copy(std::array{color, key}, of(parent.rank).begin());
  }
  std::span<int> all() { return values_; }
  std::span<int> of(int rank) { return all().subspan(2 * static_cast<std::size_t>(rank), 2); }

 private:
  std::vector<int> values_;
};

std::uint64_t child_id(const GroupState& parent, std::uint64_t number, int color) {
  return core::mix(parent.id, number, color);
}

core::GroupInfo child_info(const GroupState& parent, SplitKeys& keys, std::uint64_t number,
                           const GroupOptions& options, const std::string& name) {
  const int color = keys.of(parent.rank)[0];
  std::vector<int> ranks;
  for (int rank = 0; rank < parent.size(); ++rank) {
    if (keys.of(rank)[0] == color) ranks.push_back(rank);
  }
  std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(keys.of(rank)[1], rank); });

  core::GroupInfo info;
  info.id = child_id(parent, number, color);
  info.name = name.empty()
                  ? core::format("{}/{}.{}", core::clip(parent.name, max_name), number, color)
                  : name;
  info.rank = static_cast<int>(std::ranges::find(ranks, parent.rank) - ranks.begin());
  info.local_rank = parent.local_rank;
  info.device = parent.device;
  info.on_loopback = parent.on_loopback;
  for (const int rank : ranks) info.members.push_back(parent.world_rank(rank));
  info.op_timeout = options.op_timeout.value_or(parent.op_timeout);
  info.cancel_grace = options.cancel_grace.value_or(parent.cancel_grace);
  info.nccl = parent.nccl;
  if (options.nccl.min_ctas || options.nccl.max_ctas) {
    info.nccl.min_ctas = options.nccl.min_ctas;
    info.nccl.max_ctas = options.nccl.max_ctas;
  }
  if (options.nccl.stream_priority) info.nccl.stream_priority = options.nccl.stream_priority;
  return info;
}

Task split(EngineState& engine, WorkRef work, WorkRef gather, std::shared_ptr<SplitKeys> keys,
           int color, GroupOptions options, std::string name) {
  GroupState& parent = *work->group;
  const auto job = engine.job_of(parent);
  job->registry().begin_set_up();
  while (!gather->done) {
    if (work->interrupted) {
      parent.fail(interruption(*work, parent, gather.get()));
    } else {
      co_await engine.task_scheduler().end_of(*gather);
    }
  }
  const std::uint64_t number = gather->calls.front().number;
  if (gather->error && color != no_color) {
    // The exchange may have succeeded on others of this color, who now wait for this rank.
    job->publish({control::GossipMessage::Type::group_failed, job->rank(),
                  child_id(parent, number, color),
                  parent.failure().value_or(core::cause_of(gather->error))});
  }
  if (gather->error || color == no_color) {
    job->registry().end_set_up();
    engine.runtime().finish(*work, gather->error);
  } else {
    const auto child = job->add_group(child_info(parent, *keys, number, options, name));
    co_await establish(engine, work, job, child);
  }
  engine.metrics_registry().count_split(*work, core::Clock::now() - work->started);
}

}  // namespace

void start_split(core::Lock& lock, core::WorkState& work, int color, int key,
                 const GroupOptions& options) {
  GroupState& parent = *work.group;
  core::Runtime& runtime = parent.runtime();
  const auto keys = std::make_shared<SplitKeys>(parent, color, key);
  const WorkRef gather = make_internal_call(work, work.group,
                                            {.kind = core::Kind::split,
                                             .in = keys->of(parent.rank),
                                             .out = Buffer(keys->all()).owned_by(keys)});
  if (color < 0 && color != no_color) {
    core::refuse(*gather,
                 core::invalid("color is {}; give no_color or one that is not negative", color));
  }
  core::refuse(*gather, core::check_timeout("op_timeout", options.op_timeout));
  core::refuse(*gather, core::check_timeout("cancel_grace", options.cancel_grace));
  core::refuse(*gather, core::check_nccl_options(options.nccl));
  gather->timeout = parent.op_timeout;
  parent.submit(lock, *gather);
  if (gather->error) {
    runtime.finish(work, gather->error);
    if (parent.control() != nullptr)
      EngineState::of(runtime)->metrics_registry().count_split(work, {});
    return;
  }

  EngineState& engine = *EngineState::of(runtime);
  work.timeout = parent.op_timeout;
  runtime.track(work);
  // Later than the deadline of its collective, whose timeout finds out who is at fault.
  runtime.set_deadline(work, core::after(work.deadline, core::inquiry_time * 3 / 2));
  engine.task_scheduler().start(lock, work,
                                split(engine, WorkRef(work), gather, keys, color, options,
                                      std::string(core::clip(options.name, max_name))));
}

}  // namespace tutti::lifecycle
