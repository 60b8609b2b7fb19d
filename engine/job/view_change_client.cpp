#include "job/view_change_client.hpp"

#include <algorithm>

#include "control/shm_policy.hpp"
#include "job/job.hpp"

namespace tutti::job {

using control::ControlProtocol;
using control::Decision;
using control::GossipMessage;
using control::PeerInfo;
using control::ViewChange;

void ViewChangeClient::propose(const ViewChange& change) {
  await(change.instance());
  refusals_.erase(change.instance());
  job_.use_protocol(
      [change](ControlProtocol& protocol, core::TimePoint now) { protocol.propose(change, now); });
}

void ViewChangeClient::vote(const ViewChange& change, const control::Vote& vote) {
  const std::uint64_t instance = change.instance();
  if (job_.use_protocol([instance, vote](ControlProtocol& protocol, core::TimePoint) {
        protocol.vote(instance, vote);
      })) {
    return;
  }
  // A job of one has no control links.
  const control::VoteSet votes{.voters = change.members};
  const control::Quorum quorum(change, votes, vote, {}, {});
  if (quorum.has_quorum()) {
    decisions_[instance] = quorum.proposal({}, 1);
  } else {
    refusals_[instance] = quorum.shortfall();
  }
}

std::optional<Decision> ViewChangeClient::take(std::uint64_t instance) {
  auto node = decisions_.extract(instance);
  if (node.empty()) return {};
  awaited_.erase(instance);
  return std::move(node.mapped());
}

core::MaybeError ViewChangeClient::refusal(std::uint64_t instance) const {
  const auto found = refusals_.find(instance);
  return found == refusals_.end() ? core::MaybeError() : found->second;
}

void ViewChangeClient::give_up(std::uint64_t instance) {
  awaited_.erase(instance);
  refusals_.erase(instance);
  if (const auto decision = take(instance)) abandon(*decision);
}

void ViewChangeClient::abandon(const Decision& decision) {
  const int rank = job_.rank();
  if (decision.confirmed || !decision.next_members().contains(rank)) return;
  decline(decision.next_group);
  job_.publish({GossipMessage::Type::group_failed, rank, decision.next_group,
                job_.error_by_self(Errc::peer_left, "has given up the recovery")});
}

void ViewChangeClient::decline(std::uint64_t group) {
  job_.use_protocol(
      [group](ControlProtocol& protocol, core::TimePoint) { protocol.decline(group); });
}

std::vector<PeerInfo> ViewChangeClient::replacements() const {
  std::vector<PeerInfo> fitting = candidates_;
  const std::vector<PeerInfo>& peer_infos = job_.peer_table().peers;
  const PeerInfo& own = peer_infos[static_cast<std::size_t>(job_.rank())];
  std::erase_if(fitting, [&](const PeerInfo& peer_info) {
    const auto excludes = [&](const PeerInfo& member) {
      return member.is_same_join(peer_info) ||
             (member.launch_rank == peer_info.launch_rank && !job_.has_gone(member.rank));
    };
    return peer_info.has_device != own.has_device ||
           control::check_transports(std::array{own, peer_info}) ||
           std::ranges::any_of(peer_infos, excludes);
  });
  return fitting;
}

void ViewChangeClient::on_candidates(const std::vector<PeerInfo>& peer_infos) {
  candidates_ = peer_infos;
  announce_replacements();
}

void ViewChangeClient::announce_replacements() const {
  if (candidates_.empty() || job_.groups().empty() || replacements().empty()) return;
  for (const auto& [id, group] : job_.groups()) group->note_replacement();
}

void ViewChangeClient::on_notice(const GossipMessage& notice) {
  if (notice.type == GossipMessage::Type::refused) {
    if (awaited_.contains(notice.group)) refusals_[notice.group] = notice.cause;
  } else if (notice.type == GossipMessage::Type::decided) {
    if (auto decision = control::decision_in(notice)) on_decided(std::move(*decision));
  } else if (const auto change = control::decode<ViewChange>(notice.body);
             change && change->kind == control::ViewChangeKind::propose) {
    core::GroupState* const group = job_.find_group(change->group);
    const int member = group != nullptr ? group->find_member(notice.rank) : -1;
    if (member < 0) return;
    group->note_peer_recovering(member, change->issued);
    job_.recovery_waits().note_recovery(group->id, core::Duration(change->window_ns));
  }
}

void ViewChangeClient::on_decided(Decision decision) {
  const std::uint64_t instance = decision.change.instance();
  const int rank = job_.rank();
  core::GroupState* const group = job_.find_group(decision.change.group);
  if (!awaited_.contains(instance)) {
    abandon(decision);
    if (group == nullptr) return;
    decision.survivors = decision.survivors.without(core::RankSet(std::span(&rank, 1)));
  }
  if (group != nullptr && !decision.survivors.contains(rank)) {
    group->fail(job_.error_by_self(Errc::evicted, eviction_reason(decision.change)),
                core::NotifyPeers::no);
  }
  decisions_[instance] = std::move(decision);
}

void ViewChangeClient::on_half_window_elapsed(const ViewChange& change) {
  core::GroupState* const group = job_.find_group(change.group);
  if (group != nullptr && change.kind == control::ViewChangeKind::propose)
    group->unblock_recovery();
}

}  // namespace tutti::job
