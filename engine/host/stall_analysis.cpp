#include "host/stall_analysis.hpp"

#include <algorithm>

#include "core/cancellation.hpp"
#include "host/host_work.hpp"

namespace tutti::host {

using core::ErrorInfo;
using core::MaybeError;
using core::WorkState;

std::vector<const Transfer*> StallAnalysis::open_transfers(const WorkState& work) const {
  std::vector<const Transfer*> open;
  for (const Transfer& message : host_work(work).messages) {
    if (message.open()) open.push_back(&message);
  }
  // The executor's transfers belong to this work, or to the one that it is queued behind.
  if (CollectiveQueue::holds(work)) executor_.add_open_transfers(open);
  return open;
}

void StallAnalysis::explain(const WorkState& work, ErrorInfo& cause) const {
  std::vector<int>& peers = cause.culprits;
  if (CollectiveQueue::holds(work)) executor_.add_awaited_peers(peers);
  bool cycle = false;
  for (const Transfer* transfer : open_transfers(work)) {
    if (transfer->peer == any_peer) continue;
    peers.push_back(transfer->peer);
    cycle = cycle || (transfer->header.kind == core::Kind::send &&
                      transfer->channel->sender.awaits_reply_to(*transfer) &&
                      matcher_.has_unexpected_rts(group_.id, transfer->peer));
  }
  std::ranges::sort(peers);
  peers.erase(std::ranges::unique(peers).begin(), peers.end());
  if (peers.empty()) return;
  cause.text += core::format(", waiting for {}",
                             peers.size() == 1 ? group_.describe(group_.find_member(peers.front()))
                                               : core::name_ranks(peers));
  if (cycle) {
    cause.text +=
        ", which is waiting in a send to this rank: a wait cycle, "
        "so start the recv before awaiting the send, or batch the two";
  }
}

/// Whether a peer that has left did not receive this send. If it may have taken the message by
/// remote read, its FIN could still be unread, so the answer is false until the link is drained.
bool StallAnalysis::was_not_received(const Transfer& send) const {
  return send.header.kind == core::Kind::send &&
         !(send.channel->draining && send.channel->sender.awaits_reply_to(send));
}

/// Returns an error if every rank that could match `receive` has left, and all the messages that
/// they sent have arrived.
MaybeError StallAnalysis::can_never_match(const Transfer& receive) const {
  if (receive.stage != Transfer::Stage::posted || !core::is_message(receive.header.kind)) return {};
  const core::Sequencer& order = group_.sequencer();
  const auto exhausted = [&](int member) {
    return order.has_left(member) && matcher_.arrivals(group_.id, group_.world_rank(member)) >=
                                         order.host_messages_from(member);
  };
  if (receive.peer != any_peer) {
    const int member = group_.find_member(receive.peer);
    return exhausted(member) ? MaybeError(group_.left(member)) : MaybeError();
  }
  ErrorInfo cause{Errc::peer_left, "all other ranks have left the group"};
  for (int member = 0; member < group_.size(); ++member) {
    if (member == group_.rank) continue;
    if (!exhausted(member)) return {};
    cause.culprits.push_back(group_.world_rank(member));
  }
  return cause.culprits.empty() ? MaybeError() : cause;
}

MaybeError StallAnalysis::check(WorkState& work) const {
  MaybeError fault = group_.missing_rank(work);
  for (const Transfer* transfer : open_transfers(work)) {
    if (!fault) fault = can_never_match(*transfer);
    if (transfer->channel == nullptr) continue;
    const int member = group_.find_member(transfer->peer);
    // While the peer is still in the group, the job decides what a broken link means.
    if (!group_.sequencer().has_left(member)) continue;
    const bool broken = transfer->channel->is_broken_for(*transfer);
    if (was_not_received(*transfer) ||
        (broken && transfer->direction == Transfer::Direction::connect))
      fault = group_.left(member);
    if (!broken) continue;
    core::fail_after(work, report_grace,
                     {Errc::network_error,
                      core::format("the link from rank {} to {} {}", group_.world_rank(group_.rank),
                                   group_.describe(member), transfer->channel->problem())});
  }
  return fault;
}

}  // namespace tutti::host
