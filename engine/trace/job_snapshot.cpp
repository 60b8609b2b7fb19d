#include "trace/job_snapshot.hpp"

#include <algorithm>
#include <optional>

#include "core/util/text.hpp"

namespace tutti::trace {
namespace {

using Why = Blocker::Why;

bool is_unfinished(const Entry& entry) {
  return entry.state == state::pending || entry.state == state::failed;
}

const Entry* same_call(const Snapshot& other, const Entry& work) {
  const auto found = std::ranges::find_if(other.entries, [&](const Entry& entry) {
    return entry.collective && entry.group == work.group && entry.memory == work.memory &&
           entry.number == work.number && entry.state != state::refused;
  });
  return found == other.entries.end() ? nullptr : &*found;
}

// The entry of a batch or a replay describes only its first call, so any of its other calls may
// match.
bool has_counterpart(const Snapshot& peer, int owner, const Entry& work) {
  const auto is_send = [](const Entry& entry) { return entry.signature.starts_with("send"); };
  return std::ranges::any_of(peer.entries, [&](const Entry& entry) {
    if (entry.group != work.group || entry.memory != work.memory) return false;
    const bool matches = !entry.collective && entry.tag == work.tag &&
                         is_send(entry) != is_send(work) && (entry.peer == owner || entry.peer < 0);
    if (is_unfinished(entry)) return entry.calls > 1 || matches;
    // A send ends once its message is on the way.
    return matches && is_send(entry) && entry.state == state::succeeded &&
           entry.number >= work.number;
  });
}

/// Why a rank that has issued its call still blocks `work`, if it does.
std::optional<Why> blocking_reason(const Snapshot& other, const Entry& work) {
  const GroupRecord* const group = other.group(work.group);
  const bool through = work.collective && work.number != 0 && group != nullptr &&
                       group->completed(work.on_device()) >= work.number;
  if (through) return {};
  if (!work.on_device()) return other.loop_blocked ? std::optional(Why::not_running) : std::nullopt;
  const Entry* const first = other.wait();
  const bool behind = first != nullptr && first->on_device() && first->group != work.group;
  return behind ? std::optional(Why::queued) : std::nullopt;
}

/// The ranks that may block `work`. In a large group, only those that are already known, those that
/// the work waits for, and a few neighbours of the owner.
std::vector<int> ranks_to_consider(const JobSnapshot& job_snapshot, const Snapshot& owner,
                                   const Entry& work, WaitEdges& found) {
  if (!work.collective) return work.peer < 0 ? work.waiting_for : std::vector{work.peer};
  const GroupRecord* const group = owner.group(work.group);
  if (group == nullptr) return {};
  std::vector<int> ranks = group->members.ranks();
  if (std::ssize(ranks) <= max_ranks_asked) return ranks;
  const std::size_t size = ranks.size();
  std::erase_if(ranks, [&](int rank) {
    const bool near = rank > owner.rank && rank <= owner.rank + (max_ranks_asked / 8);
    return !near && !job_snapshot.covers(rank) && std::ranges::count(work.waiting_for, rank) == 0;
  });
  found.partial = ranks.size() < size;
  return ranks;
}

}  // namespace

void JobSnapshot::add(Snapshot snapshot) {
  for (const MissingRank& each : snapshot.absent) absent[each.rank] = each.state;
  const int rank = snapshot.rank;
  snapshots[rank] = std::move(snapshot);
}

std::string JobSnapshot::name(int rank) const {
  if (const auto found = snapshots.find(rank); found != snapshots.end())
    return found->second.process;
  return rank < std::ssize(names) ? names[static_cast<std::size_t>(rank)]
                                  : core::format("rank {}", rank);
}

WaitEdges find_wait_edges(const JobSnapshot& job_snapshot, const Snapshot& owner,
                          const Entry& work) {
  WaitEdges found;
  std::vector<Blocker> delayed;
  for (const int rank : ranks_to_consider(job_snapshot, owner, work, found)) {
    if (rank == owner.rank) continue;
    const auto known = job_snapshot.snapshots.find(rank);
    const auto absence = job_snapshot.absent.find(rank);
    // A rank that was frozen may have left a dump when it woke.
    if (absence != job_snapshot.absent.end() &&
        (known == job_snapshot.snapshots.end() || absence->second == "frozen")) {
      found.blockers.push_back({rank, Why::absent});
      continue;
    }
    if (known == job_snapshot.snapshots.end()) {
      found.unknown.push_back(rank);
      continue;
    }
    const Snapshot& other = known->second;
    const GroupRecord* const group = other.group(work.group);
    const Entry* const theirs =
        work.collective && work.number != 0 ? same_call(other, work) : nullptr;
    if (theirs != nullptr && theirs->signature != work.signature) {
      found.differing = rank;
      found.other_signature = theirs->signature;
    } else if (!work.collective && !has_counterpart(other, owner.rank, work)) {
      found.blockers.push_back({rank, Why::unmatched});
    } else if (work.collective &&
               (group == nullptr || group->issued(work.on_device()) < work.number)) {
      found.blockers.push_back({rank, Why::never_issued});
    } else if (const auto why = blocking_reason(other, work)) {
      delayed.push_back({rank, *why});
    }
  }
  if (found.blockers.empty()) found.blockers = std::move(delayed);
  return found;
}

}  // namespace tutti::trace
