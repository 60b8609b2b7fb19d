#include "trace/diagnosis/status_table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "core/util/text.hpp"

namespace tutti::trace {
namespace {

using Row = std::array<std::string, 6>;

/// Snapshots are not simultaneous, so a wait shorter than this does not show that a rank is late.
constexpr std::int64_t skew_ns = 20'000'000;

std::uint64_t collectives(const Snapshot& own) {
  std::uint64_t count = 0;
  for (const GroupRecord& group : own.groups)
    count += group.host_completed + group.device_completed;
  return count;
}

std::optional<double> waiting_share(const Snapshot& own, const JobSnapshot* earlier) {
  if (earlier == nullptr) return {};
  const auto found = earlier->snapshots.find(own.rank);
  if (found == earlier->snapshots.end() || found->second.now_ns >= own.now_ns) return {};
  return std::clamp(static_cast<double>(own.waited_ns - found->second.waited_ns) /
                        static_cast<double>(own.now_ns - found->second.now_ns),
                    0.0, 1.0);
}

std::string percent(double share) { return core::format("{}%", std::lround(share * 100)); }

/// For each group and kind of memory: the highest number of a collective that a rank is stuck in.
using Fronts = std::map<std::pair<Id, bool>, std::uint64_t>;

Fronts fronts_of(const JobSnapshot& job_snapshot) {
  Fronts fronts;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    for (const Entry& entry : own.entries) {
      const bool held_up = entry.state == state::failed ||
                           (entry.state == state::pending && own.now_ns - entry.start_ns > skew_ns);
      if (!entry.collective || !held_up) continue;
      std::uint64_t& front = fronts[{entry.group, entry.on_device()}];
      front = std::max(front, entry.number);
    }
  }
  return fronts;
}

std::string lag_of(const Snapshot& own, const Fronts& fronts) {
  std::string out;
  for (const auto& [order, front] : fronts) {
    const GroupRecord* const group = own.group(order.first);
    if (group == nullptr || group->closed || group->issued(order.second) >= front) continue;
    out += core::format("{}{} on '{}'", out.empty() ? "" : ", ",
                        front - group->issued(order.second), group->name);
  }
  return out.empty() ? "-" : out;
}

Row row_of(const Snapshot& own, const Fronts& fronts, const JobSnapshot* earlier) {
  const Entry* const wait = own.wait();
  const Entry* const shown = wait != nullptr ? wait : own.last_call();
  std::string condition = own.loop_blocked ? "loop busy" : "running";
  if (wait != nullptr) condition = wait->state == state::pending ? "waiting" : "failed";
  const auto share = waiting_share(own, earlier);
  return {own.process,
          condition,
          lag_of(own, fronts),
          share ? percent(*share) : "-",
          shown != nullptr ? core::format("{}", core::Duration(own.now_ns - shown->start_ns)) : "-",
          shown != nullptr
              ? core::format("{} from {}:{}", own.title(*shown), shown->file, shown->line)
              : "-"};
}

}  // namespace

std::string tabulate(const JobSnapshot& job_snapshot, const JobSnapshot* earlier) {
  const Fronts fronts = fronts_of(job_snapshot);
  std::map<int, Row> rows{
      {-1, {"RANK", "STATE", "BEHIND", "WAITS", "AGE", "CURRENT OR LAST CALL"}}};
  for (const auto& [rank, own] : job_snapshot.snapshots) rows[rank] = row_of(own, fronts, earlier);
  for (const auto& [rank, condition] : job_snapshot.absent) {
    rows.try_emplace(rank, Row{job_snapshot.name(rank), "", "-", "-", "-", "-"}).first->second[1] =
        condition;
  }
  std::array<std::size_t, Row().size()> widths{};
  for (auto& [rank, row] : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      row[i] = core::printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string out;
  for (const auto& [rank, row] : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      out += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    }
    out += row.back() + "\n";
  }
  return out;
}

std::set<std::string> list_failures(const JobSnapshot& job_snapshot, bool closed_too) {
  std::set<std::string> failures;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    for (const GroupRecord& group : own.groups) {
      if (group.failure.empty() || (group.closed && !closed_too)) continue;
      failures.insert(core::format("'{}': {}", group.name, group.failure));
    }
  }
  return failures;
}

// The rank that comes last to each collective is the one that spends the least time in them.
std::string find_stragglers(const JobSnapshot& job_snapshot, const JobSnapshot& earlier) {
  constexpr double significant_gap = 0.25;
  constexpr std::uint64_t min_collectives = 3;
  std::multimap<double, int> by_share;
  for (const auto& [rank, own] : job_snapshot.snapshots) {
    const auto share = waiting_share(own, &earlier);
    if (share && collectives(own) >= collectives(earlier.snapshots.at(rank)) + min_collectives) {
      by_share.emplace(*share, rank);
    }
  }
  if (by_share.size() < 2) return {};
  const double usual = std::next(by_share.begin(), std::ssize(by_share) / 2)->first;
  std::vector<int> ranks;
  for (const auto& [share, rank] : by_share) {
    if (share + significant_gap <= usual) ranks.push_back(rank);
  }
  if (ranks.empty()) return {};
  std::ranges::sort(ranks);
  return core::format(
      "{} kept coming last, and spent {}{} of the time in collectives where most spent {}",
      ranks.size() == 1 ? job_snapshot.name(ranks.front()) : core::name_ranks(ranks),
      ranks.size() == 1 ? "" : "as little as ", percent(by_share.begin()->first), percent(usual));
}

}  // namespace tutti::trace
