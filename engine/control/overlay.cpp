#include "control/overlay.hpp"

#include <algorithm>

namespace tutti::control {

using core::TimePoint;

void Overlay::receive(LinkId link, Frame frame, TimePoint now) {
  if (!membership.receive(link, frame, now)) return;
  if (frame.front() == static_cast<std::byte>(FrameKind::lease))
    return leases.on_frame(link, frame, now);
  agreement_.on_frame(link, frame, now);
}

void Overlay::publish(const Notice& notice, TimePoint now) {
  if (!membership.publish(notice, now)) return;
  leases.on_notice(notice, now);
  if (notice.type == Notice::Type::inquiry) point_out_the_silent(notice, now);
}

// A frozen rank cannot answer, so its neighbours speak for it.
void Overlay::point_out_the_silent(const Notice& inquiry, TimePoint now) {
  for (const auto& [id, link] : membership.monitor().links()) {
    if (!membership.monitor().is_silent(link, now)) continue;
    learn({.type = Notice::Type::lead, .rank = link.rank, .group = inquiry.group, .round = 1}, now);
  }
}

void Overlay::learn(const Notice& notice, TimePoint now) {
  if (membership.publish(notice, now)) news_.push_back(notice);
}

// Ranks that ask at the same time use the same round, so their pings flood the job once.
void Overlay::ping(int rank, TimePoint now) {
  membership.publish({.type = Notice::Type::ping, .rank = rank, .round = last_pongs_[rank] + 1},
                     now);
}

void Overlay::propose(const Motion& motion, TimePoint now) {
  agreement_.propose(motion);
  handle_notices(now);
}

void Overlay::carry_out(const Decision& decision, TimePoint now) {
  if (!decision.motion.whole_job) return;
  if (!decision.newcomers.empty()) membership.grow(decision.newcomers.back().rank + 1, now);
  for (const int rank : decision.evicted.ranks()) {
    membership.expel(rank, eviction_deed(decision.motion), now);
  }
}

bool Overlay::handle_notices(TimePoint now) {
  const bool any = !news_.empty() || !to_announce_.empty();
  for (const Notice& notice : std::exchange(to_announce_, {})) learn(notice, now);
  while (!news_.empty()) {
    const Notice notice = std::move(news_.front());
    news_.pop_front();
    host_.deliver(notice);
    leases.on_notice(notice, now);
    agreement_.on_notice(notice, now);
    if (const auto decision = decision_in(notice)) carry_out(*decision, now);
    if (notice.type == Notice::Type::inquiry) point_out_the_silent(notice, now);
    if (notice.type == Notice::Type::pong) {
      last_pongs_[notice.rank] = std::max(last_pongs_[notice.rank], notice.round);
    } else if (notice.type == Notice::Type::ping && notice.rank == membership.rank() &&
               !membership.leaving()) {
      learn({.type = Notice::Type::pong,
             .rank = notice.rank,
             .cause = {Errc::resource_exhausted, host_.shortage()},
             .round = notice.round},
            now);
    }
  }
  return any;
}

TimePoint Overlay::tick(TimePoint now) {
  agreement_.extend_windows(membership.discount_local_pause(now));
  handle_notices(now);
  for (;;) {
    const TimePoint next = membership.tick(now);
    // The agreement must learn of exits in the order in which they came.
    if (handle_notices(now)) continue;
    const TimePoint also = membership.evicted() ? core::never : agreement_.tick(now);
    if (!handle_notices(now)) return std::min({next, also, leases.tick(now)});
  }
}

}  // namespace tutti::control
