#include "control/tally.hpp"

#include <algorithm>
#include <array>

namespace tutti::control {

using core::RankSet;
using core::text;

void Tally::add(const Tally& other) {
  voters.insert(other.voters);
  abstainers.insert(other.abstainers);
  leavers.insert(other.leavers);
  vote.ready = vote.ready && other.vote.ready;
  vote.link_failed = vote.link_failed || other.vote.link_failed;
  vote.needs_majority = vote.needs_majority || other.vote.needs_majority;
  vote.min_ranks = std::max(vote.min_ranks, other.vote.min_ranks);
  for (const Card& card : other.vote.newcomers) {
    const auto place = std::ranges::lower_bound(vote.newcomers, card.slot, {}, &Card::slot);
    if (place == vote.newcomers.end() || place->slot != card.slot)
      vote.newcomers.insert(place, card);
  }
  broken = broken || other.broken;
  if (other.accepted_in > accepted_in) {
    accepted_in = other.accepted_in;
    accepted = other.accepted;
  }
}

Count::Count(const Motion& motion, const Tally& tally, const Vote& rule,
             const std::map<int, Notice>& gone, const RankSet& exited_before)
    : motion_(motion), rule_(rule) {
  std::array<std::vector<int>, 3> by_fate;
  for (const auto& [rank, notice] : gone) {
    // A rank passes a motion on before it answers it, so only one whose exit came first cannot
    // have.
    const bool may_have_answered = notice.fate == Fate::exited && !exited_before.contains(rank);
    const Fate fate = may_have_answered ? Fate::vanished : notice.fate;
    if (motion.members.contains(rank)) by_fate.at(static_cast<std::size_t>(fate)).push_back(rank);
  }
  const auto with = [&](Fate fate) { return RankSet(by_fate.at(static_cast<std::size_t>(fate))); };
  counted_ = motion.members.without(tally.leavers).without(with(Fate::exited));
  const RankSet present = counted_.without(with(Fate::vanished)).without(with(Fate::silent));
  missing_ = present.without(tally.voters);
  voters_ = present.without(missing_);
  const RankSet unheard = missing_.without(tally.abstainers);
  answers_ = present.size() - unheard.size();
  all_heard_ = unheard.empty();
  // A rank that has vanished may first have helped others to a majority. That matters only if there
  // can be others.
  if (all_heard_ && with(Fate::silent).empty()) counted_ = present;
  needed_ = std::max(rule.min_ranks, 1);
  if (rule.needs_majority || rule.min_ranks == 0)
    needed_ = std::max(needed_, (counted_.size() / 2) + 1);
}

Decision Count::proposal(const Ballot& ballot, int job_size) const {
  Decision decision{.motion = motion_,
                    .confirmed = motion_.question == Question::confirmation && rule_.ready &&
                                 voters_ == motion_.members,
                    .link_failed = rule_.link_failed,
                    .next_group = core::mix(motion_.instance(), ballot.number, ballot.leader),
                    .survivors = voters_,
                    .evicted = counted_.without(voters_)};
  for (Card card : rule_.newcomers) {
    card.rank = job_size++;
    if (card.rank < core::max_ranks) decision.newcomers.push_back(std::move(card));
  }
  return decision;
}

core::Cause Count::shortfall() const {
  const std::vector<int> absent = counted_.without(voters_).ranks();
  const bool by_option = needed_ == rule_.min_ranks;
  return {
      Errc::no_quorum,
      text(voters_.size(), " of the ", counted_.size(), " ranks that are not known to have exited",
           " called recover, and ", by_option ? "RecoverOptions::min_ranks" : "a majority", " is ",
           needed_, absent.empty() ? "" : "; nothing came from " + core::name_ranks(absent),
           "; call it again, or with a lower RecoverOptions::min_ranks"),
      absent};
}

}  // namespace tutti::control
