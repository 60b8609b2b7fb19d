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
  if (notice.type == GossipMessage::Type::straggler_query) report_silent_neighbours(notice, now);
}

// A frozen rank cannot answer, so its neighbours speak for it.
void ControlProtocol::report_silent_neighbours(const GossipMessage& query, TimePoint now) {
  for (const auto& [id, link] : membership.monitor().links()) {
    if (!membership.monitor().is_silent(link, now)) continue;
    learn({.type = GossipMessage::Type::straggler_hint,
           .rank = link.rank,
           .group = query.group,
           .round = 1},
          now);
  }
}

void ControlProtocol::learn(const GossipMessage& notice, TimePoint now) {
  if (membership.publish(notice, now)) to_deliver_.push_back(notice);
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

void ControlProtocol::apply_decision(const Decision& decision, TimePoint now) {
  if (!decision.change.whole_job) return;
  if (!decision.newcomers.empty()) membership.grow(decision.newcomers.back().rank + 1, now);
  for (const int rank : decision.evicted.ranks()) {
    membership.expel(rank, eviction_reason(decision.change), now);
  }
}

bool ControlProtocol::handle_notices(TimePoint now) {
  const bool any = !to_deliver_.empty() || !to_announce_.empty();
  for (const GossipMessage& notice : std::exchange(to_announce_, {})) learn(notice, now);
  while (!to_deliver_.empty()) {
    const GossipMessage notice = std::move(to_deliver_.front());
    to_deliver_.pop_front();
    host_.deliver(notice);
    leases.on_notice(notice, now);
    paxos_.on_notice(notice, now);
    if (const auto decision = decision_in(notice)) apply_decision(*decision, now);
    if (notice.type == GossipMessage::Type::straggler_query) report_silent_neighbours(notice, now);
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
