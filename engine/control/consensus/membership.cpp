#include "control/consensus/membership.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::TimePoint;

/// Ranks tend to leave together, and links to them would be wasted.
constexpr core::Duration repair_delay = 50ms;

/// Answers a goodbye: a notice with nothing in it.
constexpr std::array acknowledgement{static_cast<std::byte>(FrameKind::notice)};

bool is_about_a_rank(GossipMessage::Type type) {
  using enum GossipMessage::Type;
  return type == lost || type == exited || type == aborted || type == stopping || type == cut_off;
}

/// Whether notices that name different ranks are distinct. If not, only the first is forwarded.
bool is_keyed_by_rank(GossipMessage::Type type) {
  using enum GossipMessage::Type;
  return is_about_a_rank(type) || type == group_left || type == group_unused || type == ping ||
         type == pong;
}

/// Whether such a notice may be forgotten: their number is unbounded, and duplicates do no harm.
bool is_transient(GossipMessage::Type type) {
  using enum GossipMessage::Type;
  return !is_about_a_rank(type) && type != recovering && type != decided && type != refused;
}

}  // namespace

Membership::Membership(Port& port, Deliver deliver, const Settings& settings, TimePoint now)
    : port_(port), deliver_(std::move(deliver)), monitor_(port, settings, now), next_repair_(now) {}

void Membership::link_up(LinkId id, int rank, bool dialed, std::size_t packet_size, TimePoint now) {
  if (has_lost(rank) || evicted_) return port_.close(id);
  if (!gone_.contains(rank)) monitor_.watch(rank, now);
  monitor_.link_up(id, rank, dialed, packet_size, now);
  for (const Entry& entry : recent_) port_.send(id, entry.frame);
}

bool Membership::has_lost(int rank) const {
  const auto found = gone_.find(rank);
  return found != gone_.end() && found->second.type == GossipMessage::Type::lost;
}

void Membership::link_down(LinkId id, bool orderly, TimePoint now) {
  const auto link = monitor_.link_down(id, now);
  // A rank starts a new link by replaying its notices, which may include its goodbye. Until the
  // link is confirmed, that replay may be incomplete.
  if (!link || !orderly || !link->confirmed) return;
  declare({.type = GossipMessage::Type::lost,
           .rank = link->rank,
           .cause = {Errc::peer_died, "died", {link->rank}},
           .exit_status = ExitStatus::confirmed},
          now);
}

void Membership::dial_failed(int rank, DialError error, const std::string& problem, TimePoint now) {
  monitor_.dial_failed(rank, error, problem, now);
  if (error == DialError::evicted && !gone_.contains(rank)) {
    expel(this->rank(), core::format("was evicted, as rank {} says", rank), now);
  }
}

bool Membership::receive(LinkId id, Frame frame, TimePoint now) {
  const auto found = monitor_.links().find(id);
  if (found == monitor_.links().end() || frame.empty() || evicted_) return false;
  const int sender = found->second.rank;
  switch (static_cast<FrameKind>(frame.front())) {
    case FrameKind::heartbeat: monitor_.on_heartbeat(id, frame, now); return false;
    case FrameKind::poll: poll_.on_frame(id, frame, now); return false;
    case FrameKind::agreement:
    case FrameKind::lease: return true;
    default: break;
  }
  if (std::ranges::equal(frame, acknowledgement)) acknowledged_ = true;
  const auto notice = decode<GossipMessage>(frame);
  if (!notice || notice->rank >= size()) return false;
  if (spread(*notice, now, id)) deliver_(*notice);
  if (notice->type == GossipMessage::Type::exited && notice->rank == sender && !leaving_ &&
      !has_lost(sender))
    port_.send(id, acknowledgement);
  return false;
}

bool Membership::publish(const GossipMessage& notice, TimePoint now) {
  return spread(notice, now, {});
}

void Membership::declare(const GossipMessage& notice, TimePoint now) {
  if (publish(notice, now)) deliver_(notice);
}

void Membership::expel(int rank, const std::string& description, TimePoint now) {
  if (has_lost(rank)) gone_.at(rank).by_minority = false;
  const GossipMessage notice{.type = GossipMessage::Type::lost,
                             .rank = rank,
                             .cause = {Errc::evicted, description, {rank}}};
  if (rank >= size() || !is_fresh(notice, now)) return;
  mark_gone(notice, now);
  deliver_(notice);
}

void Membership::grow(int size, TimePoint now) {
  monitor_.set_size(std::max(this->size(), size));
  next_repair_ = now;
}

void Membership::leave(TimePoint now) {
  leaving_ = true;
  publish(
      {.type = GossipMessage::Type::exited, .rank = rank(), .exit_status = ExitStatus::confirmed},
      now);
}

bool Membership::goodbye_heard() const noexcept {
  return acknowledged_ || evicted_ || std::ssize(gone_) + monitor_.suspected() + 1 == size();
}

bool Membership::is_fresh(const GossipMessage& notice, TimePoint now) {
  const Key key{
      notice.type == GossipMessage::Type::exited ? GossipMessage::Type::lost : notice.type,
      is_keyed_by_rank(notice.type) ? notice.rank : -1, notice.group, notice.round};
  if (!seen_.insert(key).second) return false;
  if (is_transient(notice.type)) transient_.emplace_back(now, key);
  return !evicted_;
}

// A rank that stays in the job reconnects within twice the liveness timeout, so older notices have
// reached everyone. Their keys are kept twice as long, since a rank that heard a notice late also
// replays it late.
void Membership::expire_notices(TimePoint now) {
  const core::Duration liveness = monitor_.settings().liveness;
  while (!recent_.empty() && (now - recent_.front().time - 1s) / 2 > liveness) recent_.pop_front();
  while (!transient_.empty() && (now - transient_.front().first - 2s) / 4 > liveness) {
    seen_.erase(transient_.front().second);
    transient_.pop_front();
  }
}

/// Forwards a notice if it is new, and returns whether it was.
bool Membership::spread(const GossipMessage& notice, TimePoint now, std::optional<LinkId> source) {
  if (!is_fresh(notice, now)) return false;
  if (notice.type == GossipMessage::Type::cut_off && !follow_cut(notice, now)) return false;
  // A replacement may inherit a minority's view from those that admit it, and must not spread it.
  if (!notice.by_minority) {
    recent_.push_back({now, encode(notice)});
    for (const auto& [id, link] : monitor_.links()) {
      if (id != source) port_.send(id, recent_.back().frame);
    }
  }
  if (notice.type == GossipMessage::Type::lost || notice.type == GossipMessage::Type::exited)
    mark_gone(notice, now);
  return true;
}

// The links to the other side close first, so nothing that this side says later can reach it.
bool Membership::follow_cut(const GossipMessage& notice, TimePoint now) {
  const auto side = decode<core::RankSet>(notice.body);
  if (!side || !side->contains(rank())) return false;
  for (const int other : live().without(*side).ranks()) {
    const GossipMessage lost{.type = GossipMessage::Type::lost,
                             .rank = other,
                             .cause = notice.cause,
                             .by_minority = true};
    if (!is_fresh(lost, now)) continue;
    mark_gone(lost, now);
    deliver_(lost);
  }
  return true;
}

void Membership::mark_gone(const GossipMessage& notice, TimePoint now) {
  const bool lost = notice.type == GossipMessage::Type::lost;
  if (notice.rank == rank()) {
    evicted_ = lost;
    return;
  }
  gone_[notice.rank] = notice;
  monitor_.forget(notice.rank);
  next_repair_ = std::min(next_repair_, now + repair_delay);
  // A rank that exits closes its own links, once its goodbye is acknowledged.
  if (lost) monitor_.close_links(notice.rank);
}

core::RankSet Membership::live() const {
  std::vector<int> gone;
  gone.reserve(gone_.size());
  for (const auto& [rank, notice] : gone_) gone.push_back(rank);
  core::RankSet all;
  all.runs = {{0, size()}};
  return all.without(core::RankSet(gone));
}

void Membership::repair(TimePoint now) {
  next_repair_ = core::never;
  const auto at = [&](int distance) { return (rank() + distance) % size(); };
  for (int distance = 1, step = 1; step < size(); step *= 2) {
    distance = std::max(distance, step);
    while (distance < size() && (gone_.contains(at(distance)) || monitor_.suspects(at(distance))))
      ++distance;
    if (distance == size()) return;
    monitor_.watch(at(distance), now);
    if (leaving_) return;
  }
}

TimePoint Membership::tick(TimePoint now) {
  expire_notices(now);
  while (!evicted_) {
    monitor_.tick(now);
    if (std::exchange(escalations_repaired_, monitor_.escalations()) != monitor_.escalations())
      next_repair_ = now;
    const bool isolated = monitor_.reachable() == 0 && !monitor_.dialing();
    if (isolated || (!leaving_ && now >= next_repair_)) repair(now);
    const TimePoint next = std::min(monitor_.tick(now), leaving_ ? core::never : next_repair_);
    const std::optional<PollResult> result = poll_.tick(now);
    if (!result || leaving_) return std::min(next, poll_.next_tick());
    for (const GossipMessage& notice : detect_cut(*result, live(), rank())) declare(notice, now);
  }
  return core::never;
}

}  // namespace tutti::control
