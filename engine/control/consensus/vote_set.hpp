#pragma once

#include <compare>
#include <map>

#include "control/protocol/gossip_message.hpp"
#include "control/protocol/view_change.hpp"

namespace tutti::control {

struct Ballot {
  std::uint32_t number = 0;  ///< 0 is none.
  std::int32_t leader = 0;
  auto operator<=>(const Ballot&) const = default;
};

/// What a part of the job has answered to a ballot.
struct VoteSet {
  core::RankSet voters{};
  core::RankSet abstainers{};  ///< Members that have not called `recover`.
  core::RankSet leavers{};     ///< Members that have closed the group.
  Vote vote{.ready = true};    ///< The voters' votes, combined.
  bool broken = false;         ///< Answers may have been lost on the way.
  Ballot accepted_in{};
  Decision accepted{};

  void add(const VoteSet& other);
};

void fields(auto& wire, Ballot& m) { wire(m.number, m.leader); }
void fields(auto& wire, VoteSet& m) {
  wire(m.voters, m.abstainers, m.leavers, m.vote, m.broken, m.accepted_in, m.accepted);
}

/// Evaluates a complete VoteSet, given what is known of the ranks that are gone.
class Quorum {
 public:
  /// `rule` is the combined vote from the ballot's first phase. `exited_before` is the ranks whose
  /// exits were heard of before the view change was.
  Quorum(const ViewChange& change, const VoteSet& votes, const Vote& rule,
         const std::map<int, GossipMessage>& gone, const core::RankSet& exited_before);

  /// Every member has voted, left or gone.
  [[nodiscard]] bool complete() const { return missing_.empty(); }
  /// Every member has answered or gone.
  [[nodiscard]] bool all_heard() const { return all_heard_; }
  [[nodiscard]] bool has_quorum() const { return voters_.size() >= needed_; }
  /// For the second wave, in which a member need not have voted.
  [[nodiscard]] bool is_accepted() const { return answers_ >= needed_; }

  /// Newcomers get the world ranks from `job_size` on.
  [[nodiscard]] Decision proposal(const Ballot& ballot, int job_size) const;
  [[nodiscard]] core::ErrorInfo shortfall() const;

 private:
  const ViewChange& change_;
  const Vote& rule_;
  core::RankSet voters_;
  core::RankSet missing_;
  core::RankSet counted_;  ///< The members that are not known to have exited.
  int answers_ = 0;
  int needed_ = 1;
  bool all_heard_ = false;
};

}  // namespace tutti::control
