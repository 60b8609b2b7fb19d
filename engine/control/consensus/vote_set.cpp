#include "control/consensus/vote_set.hpp"

#include <algorithm>
#include <array>

namespace tutti::control {

using core::RankSet;

void VoteSet::add(const VoteSet& other) {
  voters.insert(other.voters);
  abstainers.insert(other.abstainers);
  leavers.insert(other.leavers);
  vote.ready = vote.ready && other.vote.ready;
  vote.link_failed = vote.link_failed || other.vote.link_failed;
  vote.needs_majority = vote.needs_majority || other.vote.needs_majority;
  vote.min_ranks = std::max(vote.min_ranks, other.vote.min_ranks);
  for (const PeerInfo& peer_info : other.vote.newcomers) {
    const auto position =
        std::ranges::lower_bound(vote.newcomers, peer_info.launch_rank, {}, &PeerInfo::launch_rank);
    if (position == vote.newcomers.end() || position->launch_rank != peer_info.launch_rank)
      vote.newcomers.insert(position, peer_info);
  }
  broken = broken || other.broken;
  if (other.accepted_in > accepted_in) {
    accepted_in = other.accepted_in;
    accepted = other.accepted;
  }
}

Quorum::Quorum(const ViewChange& change, const VoteSet& votes, const Vote& rule,
               const std::map<int, GossipMessage>& gone, const RankSet& exited_before)
    : change_(change), rule_(rule) {
  std::array<std::vector<int>, 3> by_exit_status;
  for (const auto& [rank, notice] : gone) {
    // A rank forwards a view change before it answers it. So it may have answered, unless its exit
    // was heard of before the view change.
    const bool may_have_answered =
        notice.exit_status == ExitStatus::confirmed && !exited_before.contains(rank);
    const ExitStatus exit_status = may_have_answered ? ExitStatus::crashed : notice.exit_status;
    if (change.members.contains(rank))
      by_exit_status.at(static_cast<std::size_t>(exit_status)).push_back(rank);
  }
  const auto with = [&](ExitStatus exit_status) {
    return RankSet(by_exit_status.at(static_cast<std::size_t>(exit_status)));
  };
  counted_ = change.members.without(votes.leavers).without(with(ExitStatus::confirmed));
  const RankSet present =
      counted_.without(with(ExitStatus::crashed)).without(with(ExitStatus::suspected));
  missing_ = present.without(votes.voters);
  voters_ = present.without(missing_);
  const RankSet unheard = missing_.without(votes.abstainers);
  answers_ = present.size() - unheard.size();
  all_heard_ = unheard.empty();
  // A rank that crashed may first have helped another side to a majority. That matters only if
  // another side can exist.
  if (all_heard_ && with(ExitStatus::suspected).empty()) counted_ = present;
  needed_ = std::max(rule.min_ranks, 1);
  if (rule.needs_majority || rule.min_ranks == 0)
    needed_ = std::max(needed_, (counted_.size() / 2) + 1);
}

Decision Quorum::proposal(const Ballot& ballot, int job_size) const {
  Decision decision{.change = change_,
                    .confirmed = change_.kind == ViewChangeKind::commit && rule_.ready &&
                                 voters_ == change_.members,
                    .link_failed = rule_.link_failed,
                    .next_group = core::mix(change_.instance(), ballot.number, ballot.leader),
                    .survivors = voters_,
                    .evicted = counted_.without(voters_)};
  for (PeerInfo peer_info : rule_.newcomers) {
    peer_info.rank = job_size++;
    if (peer_info.rank < core::max_ranks) decision.newcomers.push_back(std::move(peer_info));
  }
  return decision;
}

core::ErrorInfo Quorum::shortfall() const {
  const std::vector<int> absent = counted_.without(voters_).ranks();
  const bool by_option = needed_ == rule_.min_ranks;
  return {Errc::no_quorum,
          core::format("{} of the {} ranks that are not known to have exited called recover, and "
                       "{} is {}{}; call it again, or with a lower RecoverOptions::min_ranks",
                       voters_.size(), counted_.size(),
                       by_option ? "RecoverOptions::min_ranks" : "a majority", needed_,
                       absent.empty() ? "" : "; nothing came from " + core::name_ranks(absent)),
          absent};
}

}  // namespace tutti::control
