#include "trace/snapshot.hpp"

#include <algorithm>
#include <array>

#include "core/util/text.hpp"

namespace tutti::trace {

std::string Id::to_string() const { return core::format("{:016x}", value); }

std::string Entry::title() const {
  std::string out = operation;
  if (number != 0) out += core::format(" #{}", number);
  if (!collective && peer >= 0)
    out += core::format("{} rank {}", operation == "recv" ? " from" : " to", peer);
  if (!label.empty()) out += core::format(" [{}]", label);
  return out;
}

const GroupRecord* Snapshot::group(Id id) const {
  const auto found = std::ranges::find(groups, id, &GroupRecord::id);
  return found == groups.end() ? nullptr : &*found;
}

std::string Snapshot::title(const Entry& entry) const {
  const GroupRecord* const own = group(entry.group);
  return own == nullptr ? entry.title() : core::format("{} on '{}'", entry.title(), own->name);
}

const Entry* Snapshot::wait() const {
  const Entry* failed = nullptr;
  for (const Entry& entry : entries) {
    const bool holds_up = entry.awaited && (entry.collective || entry.peer >= 0);
    if (entry.state == state::pending && holds_up) return &entry;
    // If a later work has succeeded, the rank is no longer blocked by the failure.
    if (failed != nullptr && entry.state == state::succeeded && entry.start_ns > failed->end_ns) {
      failed = nullptr;
    }
    if (failed != nullptr || entry.state != state::failed || !holds_up) continue;
    const GroupRecord* const own = group(entry.group);
    if (own != nullptr && !own->failure.empty()) failed = &entry;
  }
  return failed;
}

const Entry* Snapshot::last_call() const {
  const Entry* last = nullptr;
  for (const Entry& entry : entries) {
    if (entry.state != state::refused) last = &entry;
  }
  return last;
}

bool is_valid(const Snapshot& snapshot) {
  const auto is_rank = [](int rank) { return rank >= 0 && rank < core::max_ranks; };
  const auto is_time = [](std::int64_t ns) { return ns >= 0 && ns < INT64_MAX / 2; };
  const auto is_valid_entry = [&](const Entry& entry) {
    return is_time(entry.start_ns) && is_time(entry.end_ns) &&
           (entry.peer == -1 || is_rank(entry.peer)) &&
           std::ranges::all_of(entry.waiting_for, is_rank);
  };
  return is_rank(snapshot.rank) && is_time(snapshot.origin_unix_ns) && is_time(snapshot.now_ns) &&
         is_time(snapshot.waited_ns) && std::ranges::all_of(snapshot.entries, is_valid_entry) &&
         std::ranges::all_of(snapshot.absent, is_rank, &MissingRank::rank) &&
         std::ranges::all_of(snapshot.groups, &core::RankSet::is_valid, &GroupRecord::members);
}

}  // namespace tutti::trace
