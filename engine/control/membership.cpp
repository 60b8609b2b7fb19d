#include "control/membership.hpp"

#include <algorithm>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::TimePoint;

constexpr core::Duration goodbye_grace = 200ms;
/// Ranks tend to leave together, and links to them would be wasted.
constexpr core::Duration repair_delay = 50ms;
/// Any timer is a little late.
constexpr core::Duration shortest_pause = 20ms;

// A heartbeat is an empty frame, an acknowledgement has one byte, and all else is a notice.
constexpr std::array<std::byte, 1> acknowledgement{};

}  // namespace

Membership::Membership(Port& port, const Settings& settings, TimePoint now)
    : port_(port), settings_(settings), next_heartbeat_(now), next_repair_(now) {}

void Membership::link_up(LinkId id, int rank, bool dialed, TimePoint now) {
  if (dialed) dials_.erase(rank);
  suspects_.erase(rank);
  links_[id] = {rank, now, dialed};
  port_.send(id, {});
  for (const Entry& entry : recent_) port_.send(id, entry.frame);
}

void Membership::link_down(LinkId id, TimePoint now) {
  const auto node = links_.extract(id);
  if (node.empty()) return;
  if (node.mapped().proven) {
    declare_lost(node.mapped().rank, Errc::peer_died, "died", now);
  } else {
    suspect(node.mapped().rank, "died", now);
  }
}

void Membership::dial_failed(int rank, const std::string& problem, TimePoint now) {
  dials_.erase(rank);
  suspect(rank, core::text("died, or rank ", settings_.rank, " cannot reach it ", problem), now);
}

void Membership::suspect(int rank, const std::string& deed, TimePoint now) {
  if (!usable(rank)) return;
  suspects_[rank] = {now + goodbye_grace, deed};
  next_repair_ = now;
}

void Membership::receive(LinkId id, Frame frame, TimePoint now) {
  const auto found = links_.find(id);
  if (found == links_.end()) return;
  Link& link = found->second;
  link.heard = now;
  link.proven = true;
  if (frame.size() == acknowledgement.size()) acknowledged_ = true;
  const auto notice = decode<Notice>(frame);
  if (!notice || notice->rank < 0 || notice->rank >= settings_.size) return;
  const bool its_goodbye = notice->type == Notice::Type::exited && notice->rank == link.rank;
  if (spread(*notice, now, &link)) port_.deliver(*notice);
  if (its_goodbye && !leaving_) port_.send(id, acknowledgement);
}

void Membership::publish(const Notice& notice, TimePoint now) { spread(notice, now, nullptr); }

void Membership::leave(TimePoint now) {
  leaving_ = true;
  publish({.type = Notice::Type::exited, .rank = settings_.rank}, now);
}

bool Membership::goodbye_heard() const noexcept {
  return acknowledged_ || evicted_ ||
         std::cmp_equal(gone_.size() + suspects_.size() + 1, settings_.size);
}

/// Forwards a notice if it is new, and says whether it was.
bool Membership::spread(const Notice& notice, TimePoint now, const Link* source) {
  const bool about_going = notice.type == Notice::Type::lost || notice.type == Notice::Type::exited;
  // Only the first word on a rank's going, or on a group's failure, counts.
  const bool fresh =
      seen_
          .emplace(about_going ? Notice::Type::lost : notice.type,
                   notice.type == Notice::Type::group_failed ? 0 : notice.rank, notice.group)
          .second;
  if (!fresh || evicted_) return false;
  recent_.push_back({now, encode(notice)});
  for (const auto& [id, link] : links_) {
    if (&link != source) port_.send(id, recent_.back().frame);
  }
  if (about_going && notice.rank != settings_.rank) {
    forget(notice.rank, notice.type == Notice::Type::lost, now);
  } else if (notice.type == Notice::Type::lost) {
    evicted_ = true;  // The others go on without this rank, so its word must count no more.
  }
  return true;
}

void Membership::forget(int rank, bool close_links, TimePoint now) {
  gone_.insert(rank);
  suspects_.erase(rank);
  dials_.erase(rank);
  next_repair_ = std::min(next_repair_, now + repair_delay);
  // A rank that exits closes its own links, once its goodbye is acknowledged.
  if (!close_links) return;
  std::erase_if(links_, [&](const auto& entry) {
    if (entry.second.rank == rank) port_.close(entry.first);
    return entry.second.rank == rank;
  });
}

void Membership::declare_lost(int rank, Errc code, const std::string& deed, TimePoint now) {
  const Notice notice{.type = Notice::Type::lost, .rank = rank, .cause = {code, deed, {rank}}};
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
                 core::text("is frozen or cut off: it has been silent for ", settings_.liveness),
                 now);
  }
  for (const auto& [rank, suspect] : std::map(suspects_)) {
    if (suspect.until <= now) declare_lost(rank, Errc::peer_died, suspect.deed, now);
  }
}

TimePoint Membership::tick(TimePoint now) {
  if (evicted_) return core::never;
  excuse_own_pause(now);
  find_lost(now);
  if (isolated() || (!leaving_ && now >= next_repair_)) repair(now);
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + settings_.heartbeat;
    for (const auto& [id, link] : links_) port_.send(id, {});
  }
  // A broken link is replaced within the liveness timeout; older news has reached everyone.
  while (!recent_.empty() && (now - recent_.front().time - 1s) / 2 > settings_.liveness) {
    recent_.pop_front();
  }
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
