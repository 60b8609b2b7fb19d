#include "loop/motions.hpp"

#include <algorithm>

#include "control/sharing.hpp"
#include "loop/job.hpp"

namespace tutti::loop {

using control::Card;
using control::Decision;
using control::Motion;
using control::Notice;
using control::Overlay;

void Motions::propose(const Motion& motion) {
  await(motion.instance());
  refusals_.erase(motion.instance());
  job_.use_overlay(
      [motion](Overlay& overlay, core::TimePoint now) { overlay.propose(motion, now); });
}

void Motions::vote(const Motion& motion, const control::Vote& vote) {
  const std::uint64_t instance = motion.instance();
  if (job_.use_overlay(
          [instance, vote](Overlay& overlay, core::TimePoint) { overlay.vote(instance, vote); })) {
    return;
  }
  // A job of one has no control links.
  const control::Tally tally{.voters = motion.members};
  const control::Count count(motion, tally, vote, {}, {});
  if (count.has_quorum()) {
    decisions_[instance] = count.proposal({}, 1);
  } else {
    refusals_[instance] = count.shortfall();
  }
}

std::optional<Decision> Motions::take(std::uint64_t instance) {
  auto node = decisions_.extract(instance);
  if (node.empty()) return {};
  awaited_.erase(instance);
  return std::move(node.mapped());
}

core::Fault Motions::refusal(std::uint64_t instance) const {
  const auto found = refusals_.find(instance);
  return found == refusals_.end() ? core::Fault() : found->second;
}

void Motions::give_up(std::uint64_t instance) {
  awaited_.erase(instance);
  refusals_.erase(instance);
  if (const auto decision = take(instance)) forsake(*decision);
}

void Motions::forsake(const Decision& decision) {
  const int rank = job_.place().rank;
  if (decision.confirmed || !decision.next_members().contains(rank)) return;
  decline(decision.next_group);
  job_.publish({Notice::Type::group_failed, rank, decision.next_group,
                job_.blame_self(Errc::peer_left, "has given up the recovery")});
}

void Motions::decline(std::uint64_t group) {
  job_.use_overlay([group](Overlay& overlay, core::TimePoint) { overlay.decline(group); });
}

std::vector<Card> Motions::replacements() const {
  std::vector<Card> fitting = offer_;
  const std::vector<Card>& cards = job_.roster().cards;
  const Card& own = cards[static_cast<std::size_t>(job_.place().rank)];
  std::erase_if(fitting, [&](const Card& card) {
    const auto excludes = [&](const Card& member) {
      return member.is_same_join(card) || (member.slot == card.slot && !job_.has_gone(member.rank));
    };
    return card.has_device != own.has_device || control::check_transports(std::array{own, card}) ||
           std::ranges::any_of(cards, excludes);
  });
  return fitting;
}

void Motions::on_notice(const Notice& notice) {
  if (notice.type == Notice::Type::refused) {
    if (awaited_.contains(notice.group)) refusals_[notice.group] = notice.cause;
  } else if (notice.type == Notice::Type::decided) {
    if (auto decision = control::decision_in(notice)) on_decided(std::move(*decision));
  } else if (const auto motion = control::decode<Motion>(notice.body);
             motion && motion->question == control::Question::succession) {
    core::GroupState* const group = job_.find_group(motion->group);
    const int member = group != nullptr ? group->find_member(notice.rank) : -1;
    if (member < 0) return;
    group->note_regrouping(member, motion->issued);
    job_.recovery_waits().note_recovery(group->id, core::Duration(motion->window_ns));
  }
}

void Motions::on_decided(Decision decision) {
  const std::uint64_t instance = decision.motion.instance();
  const int rank = job_.place().rank;
  core::GroupState* const group = job_.find_group(decision.motion.group);
  if (!awaited_.contains(instance)) {
    forsake(decision);
    if (group == nullptr) return;
    decision.survivors = decision.survivors.without(core::RankSet(std::span(&rank, 1)));
  }
  if (group != nullptr && !decision.survivors.contains(rank)) {
    group->fail(job_.blame_self(Errc::evicted, eviction_deed(decision.motion)),
                core::Known::everywhere);
  }
  decisions_[instance] = std::move(decision);
}

void Motions::on_hurry(const Motion& motion) {
  core::GroupState* const group = job_.find_group(motion.group);
  if (group != nullptr && motion.question == control::Question::succession)
    group->hurry_regrouping();
}

}  // namespace tutti::loop
