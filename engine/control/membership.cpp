#include "control/membership.hpp"

#include <algorithm>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::TimePoint;

constexpr core::Duration goodbye_grace = 200ms;
/// For a goodbye that a reset has cut off, and that other ranks pass on.
constexpr core::Duration detour_grace = 50ms;
/// Ranks tend to leave together, and links to them would be wasted.
constexpr core::Duration repair_delay = 50ms;
/// Any timer is a little late.
constexpr core::Duration shortest_pause = 20ms;

// A heartbeat is an empty frame, an acknowledgement has one byte, and all else is a notice
// unless it is marked as direct.
constexpr std::array<std::byte, 1> acknowledgement{};

}  // namespace

Membership::Membership(Port& port, const Settings& settings, TimePoint now)
    : port_(port), settings_(settings), next_heartbeat_(now), next_repair_(now) {}

void Membership::link_up(LinkId id, int rank, bool dialed, TimePoint now) {
  if (dialed) dials_.erase(rank);
  if (has_lost(rank)) return port_.close(id);
  suspects_.erase(rank);
  links_[id] = {rank, now, dialed};
  port_.send(id, {});
  for (const Entry& entry : recent_) port_.send(id, entry.frame);
}

bool Membership::has_lost(int rank) const {
  const auto found = gone_.find(rank);
  return found != gone_.end() && found->second.type == Notice::Type::lost;
}

// Then the peer cannot have gone on without this rank: it would have waited longer first.
bool Membership::was_watching(const Link& link, TimePoint now) const {
  const core::Duration recent = settings_.heartbeat * 5 / 2;
  const bool paused = now > planned_tick_ && now - planned_tick_ > recent - settings_.heartbeat;
  return link.proven && now - link.heard < recent && !paused && now - woke_ > recent;
}

void Membership::link_down(LinkId id, bool orderly, TimePoint now) {
  const auto node = links_.extract(id);
  if (node.empty() || gone_.contains(node.mapped().rank) || evicted_) return;
  const Link& link = node.mapped();
  const bool watched = was_watching(link, now);
  if (orderly && watched)
    return declare_lost(link.rank, Errc::peer_died, "died", Fate::exited, now);
  Suspect& own = suspect(link.rank, "died", now);
  if (watched) own.fate_if_vacant = Fate::exited;
  const bool may_come_round = !orderly && settings_.size > 2;
  if (link.proven) own.goodbye_by = may_come_round ? now + detour_grace : now;
  if (dials_.emplace(link.rank, now).second) port_.dial(link.rank);
}

void Membership::dial_failed(int rank, Rebuff rebuff, const std::string& problem, TimePoint now) {
  dials_.erase(rank);
  if (gone_.contains(rank)) return;
  if (rebuff == Rebuff::evicted) {
    return expel(settings_.rank, core::text("was evicted, as rank ", rank, " says"), now);
  }
  Suspect& own = suspect(
      rank, core::text("died, or rank ", settings_.rank, " cannot reach it ", problem), now);
  if (rebuff == Rebuff::vacant) own.fate = own.fate_if_vacant;
  own.until = std::min(own.until, own.goodbye_by);
}

Membership::Suspect& Membership::suspect(int rank, const std::string& deed, TimePoint now) {
  next_repair_ = now;
  return suspects_.try_emplace(rank, Suspect{now + goodbye_grace, deed}).first->second;
}

bool Membership::receive(LinkId id, Frame frame, TimePoint now) {
  const auto found = links_.find(id);
  if (found == links_.end()) return false;
  Link& link = found->second;
  link.heard = now;
  link.proven = true;
  if (frame.size() == acknowledgement.size()) acknowledged_ = true;
  if (frame.size() <= acknowledgement.size()) return false;
  if (frame.front() == std::byte{direct_marker}) return !evicted_;
  const auto notice = decode<Notice>(frame);
  if (!notice || notice->rank >= settings_.size) return false;
  const bool its_goodbye = notice->type == Notice::Type::exited && notice->rank == link.rank;
  if (spread(*notice, now, &link)) port_.deliver(*notice);
  if (its_goodbye && !leaving_) port_.send(id, acknowledgement);
  return false;
}

bool Membership::publish(const Notice& notice, TimePoint now) {
  return spread(notice, now, nullptr);
}

void Membership::expel(int rank, const std::string& deed, TimePoint now) {
  const Notice notice{
      .type = Notice::Type::lost, .rank = rank, .cause = {Errc::evicted, deed, {rank}}};
  if (rank >= settings_.size || !is_fresh(notice, now)) return;
  note_going(notice, now);
  port_.deliver(notice);
}

void Membership::grow(int size, TimePoint now) {
  settings_.size = std::max(settings_.size, size);
  next_repair_ = now;
}

void Membership::leave(TimePoint now) {
  leaving_ = true;
  publish({.type = Notice::Type::exited, .rank = settings_.rank, .fate = Fate::exited}, now);
}

bool Membership::goodbye_heard() const noexcept {
  return acknowledged_ || evicted_ ||
         std::cmp_equal(gone_.size() + suspects_.size() + 1, settings_.size);
}

// Only the first word on a rank's going, on a group's failure or in an agreement counts.
bool Membership::is_fresh(const Notice& notice, TimePoint now) {
  using enum Notice::Type;
  const bool from_anyone = notice.type == group_failed || notice.type >= recovering;
  const Key key{notice.type == exited ? lost : notice.type,
                from_anyone ? static_cast<int>(notice.round) : notice.rank, notice.group};
  if (!seen_.insert(key).second) return false;
  // Groups come and go without end, and to hear of one twice does no harm.
  if (notice.type == group_failed || notice.type == group_left || notice.type >= inquiry) {
    passing_.emplace_back(now, key);
  }
  return !evicted_;
}

// A broken link is replaced within the liveness timeout, so older news has reached everyone. It is
// recognised for as long again, since a rank that heard it later replays it until later.
void Membership::forget_old_news(TimePoint now) {
  while (!recent_.empty() && (now - recent_.front().time - 1s) / 2 > settings_.liveness) {
    recent_.pop_front();
  }
  while (!passing_.empty() && (now - passing_.front().first - 2s) / 4 > settings_.liveness) {
    seen_.erase(passing_.front().second);
    passing_.pop_front();
  }
}

/// Forwards a notice if it is new, and says whether it was.
bool Membership::spread(const Notice& notice, TimePoint now, const Link* source) {
  if (!is_fresh(notice, now)) return false;
  recent_.push_back({now, encode(notice)});
  for (const auto& [id, link] : links_) {
    if (&link != source) port_.send(id, recent_.back().frame);
  }
  if (notice.type == Notice::Type::lost || notice.type == Notice::Type::exited)
    note_going(notice, now);
  return true;
}

void Membership::note_going(const Notice& notice, TimePoint now) {
  const int rank = notice.rank;
  const bool lost = notice.type == Notice::Type::lost;
  if (rank == settings_.rank) {
    evicted_ = lost;
    return;
  }
  gone_[rank] = notice;
  suspects_.erase(rank);
  dials_.erase(rank);
  next_repair_ = std::min(next_repair_, now + repair_delay);
  // A rank that exits closes its own links, once its goodbye is acknowledged.
  if (!lost) return;
  std::erase_if(links_, [&](const auto& entry) {
    if (entry.second.rank == rank) port_.close(entry.first);
    return entry.second.rank == rank;
  });
}

void Membership::declare_lost(int rank, Errc code, const std::string& deed, Fate fate,
                              TimePoint now) {
  const Notice notice{
      .type = Notice::Type::lost, .rank = rank, .cause = {code, deed, {rank}}, .fate = fate};
  if (spread(notice, now, nullptr)) port_.deliver(notice);
}

bool Membership::usable(int rank) const {
  return !gone_.contains(rank) && !suspects_.contains(rank);
}

bool Membership::isolated() const {
  return dials_.empty() &&
         std::ranges::none_of(links_, [&](const auto& entry) { return usable(entry.second.rank); });
}

void Membership::repair(TimePoint now) {
  next_repair_ = core::never;
  const int size = settings_.size;
  for (int distance = 1, step = 1; step < size; step *= 2) {
    distance = std::max(distance, step);
    while (distance < size && !usable((settings_.rank + distance) % size)) ++distance;
    if (distance == size) return;
    const int rank = (settings_.rank + distance) % size;
    const bool linked =
        std::ranges::any_of(links_, [&](const auto& entry) { return entry.second.rank == rank; });
    if (!linked && dials_.emplace(rank, now).second) port_.dial(rank);
    if (leaving_) return;
  }
}

// If this process was stopped or starved, the silence was its own.
void Membership::excuse_own_pause(TimePoint now) {
  if (now <= planned_tick_ || now - planned_tick_ < shortest_pause) return;
  const core::Duration pause = now - planned_tick_;
  if (pause > settings_.heartbeat * 3 / 2) woke_ = now;
  for (auto& [id, link] : links_) link.heard = std::min(now, link.heard + pause);
  for (auto& [rank, since] : dials_) since = std::min(now, since + pause);
  for (auto& [rank, suspect] : suspects_) {
    suspect.until = std::min(now + goodbye_grace, suspect.until + pause);
  }
}

void Membership::find_lost(TimePoint now) {
  std::vector<int> silent;
  const auto check = [&](int rank, TimePoint heard) {
    if (now - heard >= settings_.liveness && !gone_.contains(rank)) silent.push_back(rank);
  };
  for (const auto& [id, link] : links_) check(link.rank, link.heard);
  for (const auto& [rank, since] : dials_) check(rank, since);
  for (const int rank : silent) {
    declare_lost(rank, Errc::peer_frozen,
                 core::text("is frozen or cut off: it has been silent for ", settings_.liveness,
                            dials_.contains(rank) ? port_.describe_way(rank) : ""),
                 Fate::silent, now);
  }
  for (const auto& [rank, suspect] : std::map(suspects_)) {
    if (suspect.until <= now) declare_lost(rank, Errc::peer_died, suspect.deed, suspect.fate, now);
  }
}

TimePoint Membership::tick(TimePoint now) {
  if (evicted_) return core::never;
  excuse_own_pause(now);
  find_lost(now);
  if (isolated() || (!leaving_ && now >= next_repair_)) repair(now);
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + settings_.heartbeat;
    ++heartbeats_;
    for (const auto& [id, link] : links_) port_.send(id, {});
  }
  forget_old_news(now);
  return planned_tick_ = next_tick();
}

TimePoint Membership::next_tick() const {
  TimePoint next = std::min(next_heartbeat_, leaving_ ? core::never : next_repair_);
  for (const auto& [id, link] : links_) {
    if (!gone_.contains(link.rank))
      next = std::min(next, core::after(link.heard, settings_.liveness));
  }
  for (const auto& [rank, since] : dials_)
    next = std::min(next, core::after(since, settings_.liveness));
  for (const auto& [rank, suspect] : suspects_) next = std::min(next, suspect.until);
  return next;
}

}  // namespace tutti::control
