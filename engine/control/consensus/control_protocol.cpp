#include "control/consensus/control_protocol.hpp"

#include <algorithm>

namespace tutti::control {

using core::TimePoint;

void ControlProtocol::receive(LinkId link, Frame frame, TimePoint now) {
  if (!membership.receive(link, frame, now)) return;
  if (frame.front() == static_cast<std::byte>(FrameKind::lease))
    return leases.on_frame(link, frame, now);
  paxos_.on_frame(link, frame, now);
}

void ControlProtocol::publish(const GossipMessage& notice, TimePoint now) {
  if (!membership.publish(notice, now)) return;
  leases.on_notice(notice, now);
  if (notice.type == GossipMessage::Type::straggler_query) point_out_the_silent(notice, now);
}

// A frozen rank cannot answer, so its neighbours speak for it.
void ControlProtocol::point_out_the_silent(const GossipMessage& inquiry, TimePoint now) {
  for (const auto& [id, link] : membership.monitor().links()) {
    if (!membership.monitor().is_silent(link, now)) continue;
    learn({.type = GossipMessage::Type::straggler_hint,
           .rank = link.rank,
           .group = inquiry.group,
           .round = 1},
          now);
  }
}

void ControlProtocol::learn(const GossipMessage& notice, TimePoint now) {
  if (membership.publish(notice, now)) news_.push_back(notice);
}

// Ranks that ask at the same time use the same round, so their pings flood the job once.
void ControlProtocol::ping(int rank, TimePoint now) {
  membership.publish(
      {.type = GossipMessage::Type::ping, .rank = rank, .round = last_pongs_[rank] + 1}, now);
}

void ControlProtocol::propose(const ViewChange& change, TimePoint now) {
  paxos_.propose(change);
  handle_notices(now);
}

void ControlProtocol::carry_out(const Decision& decision, TimePoint now) {
  if (!decision.change.whole_job) return;
  if (!decision.newcomers.empty()) membership.grow(decision.newcomers.back().rank + 1, now);
  for (const int rank : decision.evicted.ranks()) {
    membership.expel(rank, eviction_reason(decision.change), now);
  }
}

bool ControlProtocol::handle_notices(TimePoint now) {
  const bool any = !news_.empty() || !to_announce_.empty();
  for (const GossipMessage& notice : std::exchange(to_announce_, {})) learn(notice, now);
  while (!news_.empty()) {
    const GossipMessage notice = std::move(news_.front());
    news_.pop_front();
    host_.deliver(notice);
    leases.on_notice(notice, now);
    paxos_.on_notice(notice, now);
    if (const auto decision = decision_in(notice)) carry_out(*decision, now);
    if (notice.type == GossipMessage::Type::straggler_query) point_out_the_silent(notice, now);
    if (notice.type == GossipMessage::Type::pong) {
      last_pongs_[notice.rank] = std::max(last_pongs_[notice.rank], notice.round);
    } else if (notice.type == GossipMessage::Type::ping && notice.rank == membership.rank() &&
               !membership.leaving()) {
      learn({.type = GossipMessage::Type::pong,
             .rank = notice.rank,
             .cause = {Errc::resource_exhausted, host_.shortage()},
             .round = notice.round},
            now);
    }
  }
  return any;
}

TimePoint ControlProtocol::tick(TimePoint now) {
  paxos_.extend_windows(membership.discount_local_pause(now));
  handle_notices(now);
  for (;;) {
    const TimePoint next = membership.tick(now);
    // Paxos must learn of exits in the order in which they arrived.
    if (handle_notices(now)) continue;
    const TimePoint also = membership.evicted() ? core::never : paxos_.tick(now);
    if (!handle_notices(now)) return std::min({next, also, leases.tick(now)});
  }
}

}  // namespace tutti::control
