#include "control/consensus/cut_detection.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {
namespace {

using core::RankSet;
using Level = Alert::Level;

// All ranks that had a link to the suspect must agree, so their mildest alert counts. Ranks that
// have only dialed it may have started at any time, so among those the gravest counts.
void merge(Alert& kept, const Alert& other) {
  const bool exited = kept.exited || other.exited;
  const bool by_level = kept.had_contact ? other.level < kept.level : other.level > kept.level;
  if (kept.had_contact == other.had_contact ? by_level : other.had_contact) kept = other;
  kept.exited = exited;
}

GossipMessage lost(int rank, Errc code, std::string description,
                   ExitStatus exit_status = ExitStatus::suspected) {
  return {.type = GossipMessage::Type::lost,
          .rank = rank,
          .cause = {code, std::move(description), {rank}},
          .exit_status = exit_status};
}

/// Picks the worst of the ranks that still answer over a few links, but that most of `present`
/// cannot reach. In a large job its neighbours are only a sample, so it takes a clear margin.
std::optional<GossipMessage> find_poorly_connected(const PollResult& poll, const RankSet& present) {
  std::optional<GossipMessage> worst;
  int worst_margin = 0;
  for (const PoorlyConnected& each : poll.poorly_connected) {
    const RankSet failing = each.unreachable.without(each.unreachable.without(present));
    const int margin = failing.size() - each.reachable;
    const bool out_of_reach =
        2 * failing.size() >= present.size() || failing.size() > 3 * std::max(each.reachable, 1);
    if (!out_of_reach || margin <= worst_margin || !present.contains(each.rank)) continue;
    worst_margin = margin;
    worst =
        lost(each.rank, Errc::peer_frozen,
             core::format("is cut off: its links to {} are down, and only {} of its others work",
                          core::name_ranks(failing.ranks()), each.reachable));
  }
  return worst;
}

/// A side with at most half of the ranks can only conclude that it is cut off, once that is sure.
std::vector<GossipMessage> give_up_on_the_rest(const PollResult& poll,
                                               std::span<const Alert> absent,
                                               const RankSet& present, const RankSet& live,
                                               int rank) {
  const auto [mildest, gravest] = std::ranges::minmax(absent, {}, &Alert::level);
  if (gravest.level < Level::long_overdue && (mildest.level < Level::overdue || poll.dialing))
    return {};
  const std::vector<int> others = live.without(present).ranks();
  if (2 * present.size() < live.size()) {
    return {{.type = GossipMessage::Type::cut_off,
             .rank = rank,
             .cause = {Errc::peer_frozen,
                       core::format(
                           "reaches only {} of the job's {} ranks, and not {}: to it, rank {} {}",
                           present.size(), live.size(), core::name_ranks(others), gravest.rank,
                           gravest.description)},
             .round = static_cast<std::uint32_t>(live.size()),
             .body = encode(present)}};
  }
  // With exactly half, no majority exists that these notices could harm.
  std::vector<GossipMessage> notices;
  for (const int other : others) {
    const auto alert = std::ranges::find(absent, other, &Alert::rank);
    notices.push_back(alert == absent.end() ? lost(other, Errc::peer_frozen,
                                                   "is frozen or cut off, with half the job")
                                            : lost(other, alert->code, alert->description));
  }
  return notices;
}

}  // namespace

PollResult PollResult::of(int rank, std::vector<Alert> alerts, int reachable, bool dialing) {
  PollResult own{.alerts = std::move(alerts), .dialing = dialing};
  own.present.insert(rank);
  PoorlyConnected links{rank, reachable};
  for (const Alert& alert : own.alerts) {
    if (alert.level == Level::long_overdue) links.unreachable.insert(alert.rank);
  }
  if (links.unreachable.size() > reachable) own.poorly_connected.push_back(std::move(links));
  return own;
}

void PollResult::add(const PollResult& other) {
  present.insert(other.present);
  for (const Alert& alert : other.alerts) {
    const auto position = std::ranges::lower_bound(alerts, alert.rank, {}, &Alert::rank);
    if (position != alerts.end() && position->rank == alert.rank) {
      merge(*position, alert);
    } else {
      alerts.insert(position, alert);
    }
  }
  poorly_connected.insert(poorly_connected.end(), other.poorly_connected.begin(),
                          other.poorly_connected.end());
  dialing = dialing || other.dialing;
  broken = broken || other.broken;
}

std::vector<GossipMessage> detect_cut(const PollResult& poll, const RankSet& live, int rank) {
  if (poll.broken) return {};
  const RankSet present = live.without(live.without(poll.present));
  std::vector<GossipMessage> notices;
  std::vector<Alert> absent;
  for (const Alert& alert : poll.alerts) {
    if (!live.contains(alert.rank) || present.contains(alert.rank)) continue;
    // If a present rank had a goodbye from it, that arrived before the poll's answer.
    if (alert.exited && (!poll.dialing || alert.level > Level::suspected)) {
      notices.push_back(lost(alert.rank, Errc::peer_died, "died", ExitStatus::crashed));
    }
    absent.push_back(alert);
  }
  if (!notices.empty()) return notices;
  if (2 * present.size() <= live.size()) {
    return absent.empty() ? notices : give_up_on_the_rest(poll, absent, present, live, rank);
  }
  for (const Alert& alert : absent) {
    if (alert.level > Level::suspected)
      notices.push_back(lost(alert.rank, alert.code, alert.description));
  }
  if (!notices.empty()) return notices;
  if (auto notice = find_poorly_connected(poll, present)) notices.push_back(std::move(*notice));
  return notices;
}

}  // namespace tutti::control
