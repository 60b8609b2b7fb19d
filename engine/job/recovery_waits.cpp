#include "job/recovery_waits.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/util/hash.hpp"
#include "job/job.hpp"

namespace tutti::job {
namespace {

using namespace std::chrono_literals;
using core::Call;
using core::GroupState;
using core::Kind;
using core::WorkState;

constexpr core::Duration check_interval = 200ms;
/// A call counts as blocked, and a recovery as blocking its rank, once it has taken this long.
constexpr core::Duration long_wait = 500ms;
constexpr int max_messages_named = 16;

/// Empty if the group is intact, in which case a recovery only admits replacements.
core::MaybeError reason_to_recover(const GroupState& group) {
  if (group.failure() || group.sequencer().departures() == 0) return group.failure();
  return group.left(group.sequencer().latest_departure());
}

bool has_done_its_part(const GroupState& group, int waiter, const core::CallId& awaited) {
  const auto memory = static_cast<std::size_t>(awaited.memory);
  if (!core::is_message(awaited.kind)) return group.sequencer().issued()[memory] >= awaited.number;
  if (awaited.memory == Memory::device) {
    const core::PeerCounters& counters = group.sequencer().traffic_with(waiter);
    return (awaited.kind == Kind::send ? counters.received : counters.sent)[memory] >=
           awaited.number;
  }
  // Host messages match by tag, so their numbers tell nothing.
  const auto may_match = [&](const Call& call) {
    return core::is_message(call.kind) && call.kind != awaited.kind &&
           (call.peer == waiter || call.peer == any_peer);
  };
  return group.operations().find([&](const WorkState& work) {
    return std::ranges::any_of(work.calls, may_match);
  }) != nullptr;
}

}  // namespace

void RecoveryWaits::note_recovery(std::uint64_t group, core::Duration window) {
  const core::TimePoint now = core::Clock::now();
  if (windows_.empty() && timer_) timer_->set(now + check_interval);
  windows_[group] = core::after(now, window);
}

void RecoveryWaits::check() {
  const core::TimePoint now = core::Clock::now();
  std::erase_if(windows_, [&](const auto& entry) {
    const GroupState* const group = job_.find_group(entry.first);
    return now >= entry.second || group == nullptr || group->recovering_since;
  });
  if (windows_.empty()) return;
  timer_->set(now + check_interval);
  if (std::ranges::none_of(windows_, [&](const auto& entry) {
        return !!reason_to_recover(*job_.find_group(entry.first));
      })) {
    return;
  }
  job_.executor_probe().probe([this, job = job_.shared_from_this()](bool blocked) {
    ++checks_;
    for (const auto& [id, group] : job->groups()) {
      if (!group->failure() && (!group->is_world || windows_.contains(id)))
        announce_waits(*group, blocked);
    }
  });
}

void RecoveryWaits::announce_waits(const GroupState& group, bool loop_blocked) {
  const core::TimePoint began_by = core::Clock::now() - long_wait;
  std::array<bool, 2> has_named_collective{};
  int messages = 0;
  for (const WorkState& work : group.operations()) {
    if (work.started > began_by) return;
    if (!group.is_awaited(work)) continue;
    const auto last =
        std::ranges::find_if(work.calls.rbegin(), work.calls.rend(),
                             [](const Call& call) { return core::is_collective(call.kind); });
    if (last != work.calls.rend() &&
        !std::exchange(has_named_collective[static_cast<std::size_t>(work.memory)], true)) {
      // The other ranks usually wait in the same call. Equal notices flood the job only once.
      job_.publish(
          {.type = control::GossipMessage::Type::call_awaited,
           .rank = job_.rank(),
           .group = group.id,
           .round = static_cast<std::uint32_t>(core::mix(last->number, work.memory, checks_)),
           .body = control::encode(core::CallId{work.memory, last->kind, last->number})});
    }
    // With the loop blocked, a host message may have come and only not been read.
    if (work.memory == Memory::host && loop_blocked) continue;
    for (std::size_t index = 0; const Call& call : work.calls) {
      if (!work.backend->waits_for_message(work, index++) || call.peer == any_peer ||
          call.peer == group.rank || ++messages > max_messages_named) {
        continue;
      }
      job_.send(group.world_rank(call.peer),
                {PeerMessage::Type::call_awaited, group.id,
                 control::encode(core::CallId{work.memory, call.kind, call.number})});
    }
  }
}

void RecoveryWaits::on_call_awaited(int waiter, std::uint64_t id, const core::CallId& call) {
  GroupState* const group = job_.find_group(id);
  const int member = group != nullptr ? group->find_member(waiter) : -1;
  if (member < 0 || has_done_its_part(*group, member, call)) return;
  const core::TimePoint began_by = core::Clock::now() - long_wait;
  for (const auto& [other_id, other] : job_.groups()) {
    if (other->recovering_since.value_or(core::never) > began_by || other->find_member(waiter) < 0)
      continue;
    if (other.get() != group && (group->is_world || group->recovering_since)) continue;
    if (core::MaybeError cause = reason_to_recover(*other)) return group->fail(std::move(*cause));
  }
}

}  // namespace tutti::job
