// Groups that are made of another's ranks.

#include <algorithm>
#include <span>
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
  /// The ranks that gave `color`, ordered by their keys.
  std::vector<int> ranks_of(int color) {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(values_) / 2; ++rank) {
      if (of(rank)[0] == color) ranks.push_back(rank);
    }
    std::ranges::sort(ranks, {}, [&](int rank) { return std::pair(of(rank)[1], rank); });
    return ranks;
  }

 private:
  std::vector<int> values_;
};

std::uint64_t child_id(const GroupState& parent, std::uint64_t number, int color) {
  return core::mix(parent.id, number, color);
}

/// `ranks` are the parent's, in their new order.
core::GroupInfo child_info(const GroupState& parent, std::uint64_t id,
                           const std::vector<int>& ranks, const GroupOptions& options,
                           std::string name) {
  core::GroupInfo info;
  info.id = id;
  info.name = std::move(name);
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

core::MaybeError check_options(const GroupOptions& options) {
  if (core::MaybeError fault = core::check_timeout("op_timeout", options.op_timeout)) return fault;
  if (core::MaybeError fault = core::check_timeout("cancel_grace", options.cancel_grace))
    return fault;
  return core::check_nccl_options(options.nccl);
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
    if (name.empty())
      name = core::format("{}/{}.{}", core::clip(parent.name, max_name), number, color);
    const auto child = job->add_group(
        child_info(parent, child_id(parent, number, color), keys->ranks_of(color), options, name));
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
  core::refuse(*gather, check_options(options));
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

// The members agree on the new group's id without a message, since each has made the same number of
// calls with that list.
void start_subgroup(core::Lock& lock, core::WorkState& work, std::span<const std::size_t> ranks,
                    const GroupOptions& options) {
  GroupState& parent = *work.group;
  core::Runtime& runtime = parent.runtime();
  core::MaybeError fault = parent.why_no_work();
  if (!fault) fault = core::check_subgroup(parent, ranks);
  if (!fault) fault = check_options(options);
  if (fault) return runtime.finish(work, work.make_error(*fault));

  std::uint64_t list = core::hash_of("subgroup");
  std::vector<int> members;
  for (const std::size_t rank : ranks) {
    list = core::mix(list, rank);
    members.push_back(static_cast<int>(rank));
  }
  const std::uint64_t id = core::mix(parent.id, list, ++parent.subgroups[list]);
  std::string name(core::clip(options.name, max_name));
  if (name.empty()) {
    std::vector<int> sorted = members;
    std::ranges::sort(sorted);
    name = core::format("{}/{}", core::clip(parent.name, max_name), core::name_ranks(sorted));
  }

  EngineState& engine = *EngineState::of(runtime);
  const auto job = engine.job_of(parent);
  const auto child = job->add_group(child_info(parent, id, members, options, std::move(name)));
  job->registry().begin_set_up();
  work.timeout = child->op_timeout;
  work.is_subgroup = true;
  runtime.track(work);
  engine.task_scheduler().start(lock, work, establish(engine, WorkRef(work), job, child));
}

}  // namespace tutti::lifecycle
