#include "control/consensus/link_monitor.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Duration;
using core::TimePoint;
using Level = Alert::Level;

/// How long dials must be turned away before that counts, unless the liveness timeout is shorter.
constexpr Duration refusal_grace = 1s;
/// How long to wait before reporting an exit. Another neighbour may have seen an orderly close or a
/// goodbye, and if its notice arrives first, no poll is needed.
constexpr Duration exit_grace = 10ms;
constexpr Duration exit_grace_without_contact = 200ms;
/// A shorter delay is ordinary timer jitter, and not a pause of the process.
constexpr Duration min_pause = 20ms;

}  // namespace

void LinkMonitor::watch(int rank, TimePoint now) {
  if (neighbours_.try_emplace(rank, Neighbour{now}).second) changed_ = true;
}

void LinkMonitor::forget(int rank) {
  const auto node = neighbours_.extract(rank);
  if (node.empty()) return;
  if (node.mapped().dialing) port_.cancel_dial(rank);
  changed_ = true;
}

void LinkMonitor::close_links(int rank) {
  std::erase_if(links_, [&](const auto& entry) {
    if (entry.second.rank == rank) port_.close(entry.first);
    return entry.second.rank == rank;
  });
}

void LinkMonitor::link_up(LinkId id, int rank, bool dialed, std::size_t packet_size,
                          TimePoint now) {
  changed_ = true;
  if (const auto found = neighbours_.find(rank); found != neighbours_.end()) {
    Neighbour& neighbour = found->second;
    ++neighbour.links;
    neighbour.refused_since = core::never;
    if (dialed) neighbour.dialing = false;
  }
  send_heartbeat(id, links_[id] = {rank, packet_size, now}, now);
}

std::optional<LinkMonitor::Link> LinkMonitor::link_down(LinkId id, TimePoint now) {
  const auto node = links_.extract(id);
  if (node.empty()) return {};
  changed_ = true;
  if (const auto found = neighbours_.find(node.mapped().rank); found != neighbours_.end()) {
    if (--found->second.links == 0 && !found->second.dialing) back_off(found->second, now);
  }
  return node.mapped();
}

void LinkMonitor::back_off(Neighbour& neighbour, TimePoint now) const {
  const int failures = std::min(neighbour.failed_dials++, 16);
  const Duration pause = 1ms * ((1U << static_cast<unsigned>(failures)) - 1);
  neighbour.next_dial = now + std::min(pause, settings_.heartbeat);
}

void LinkMonitor::dial_failed(int rank, DialError error, const std::string& problem,
                              TimePoint now) {
  const auto found = neighbours_.find(rank);
  if (found == neighbours_.end()) return;
  Neighbour& neighbour = found->second;
  changed_ = true;
  neighbour.dialing = false;
  back_off(neighbour, now);
  if (error == DialError::local) {
    if (neighbour.links == 0 && !neighbour.level) neighbour.contact = now;
    return;
  }
  neighbour.refused_since = std::min(neighbour.refused_since, now);
  neighbour.problem = problem;
}

void LinkMonitor::note_exit(int rank, TimePoint now) {
  const auto found = neighbours_.find(rank);
  if (found == neighbours_.end()) return;
  Neighbour& neighbour = found->second;
  changed_ = true;
  const Duration grace = neighbour.had_contact ? exit_grace : exit_grace_without_contact;
  neighbour.exit_due = std::min(neighbour.exit_due, settings_.size > 2 ? now + grace : now);
  neighbour.refused_since = std::min(neighbour.refused_since, now);
}

void LinkMonitor::send_heartbeat(LinkId id, const Link& link, TimePoint now) {
  Bytes frame = encode(std::array{static_cast<std::uint8_t>(FrameKind::heartbeat),
                                  static_cast<std::uint8_t>(hears(link, now) ? 1 : 0)});
  frame.resize(std::max(frame.size(), link.packet_size));
  port_.send(id, frame);
}

void LinkMonitor::on_heartbeat(LinkId id, Frame frame, TimePoint now) {
  Link& link = links_.at(id);
  const bool was_heard = hears(link, now);
  link.heard = now;
  // The peer need not wait for the next one to learn that the link works.
  if (!was_heard) send_heartbeat(id, link, now);
  if (frame.size() < 2 || frame[1] == std::byte{0}) return;
  changed_ = changed_ || is_silent(link, now);
  link.confirmed = now;
  const auto found = neighbours_.find(link.rank);
  if (found == neighbours_.end() || found->second.exit_due != core::never) return;
  Neighbour& neighbour = found->second;
  changed_ = changed_ || neighbour.level || neighbour.dialing;
  if (std::exchange(neighbour.dialing, false)) port_.cancel_dial(link.rank);
  neighbour.contact = now;
  neighbour.had_contact = true;
  neighbour.refused_since = core::never;
  neighbour.failed_dials = 0;
  neighbour.next_dial = {};
}

Duration LinkMonitor::discount_local_pause(TimePoint now) {
  if (now <= next_tick_ || now - next_tick_ < min_pause) return {};
  const Duration pause = now - std::exchange(next_tick_, now);
  const auto postpone = [&](TimePoint& past) {
    if (past != core::never) past = std::min(now, past + pause);
  };
  for (auto& [id, link] : links_) {
    postpone(link.opened);
    if (link.confirmed) postpone(*link.confirmed);
    if (link.heard) postpone(*link.heard);
  }
  for (auto& [rank, neighbour] : neighbours_) {
    postpone(neighbour.contact);
    postpone(neighbour.refused_since);
    if (neighbour.dialing) neighbour.next_dial += pause;
  }
  return pause;
}

// A neighbour's only link is kept even if silent, so that it can read the notices when it resumes.
void LinkMonitor::close_useless_links(TimePoint now) {
  std::erase_if(links_, [&](const auto& entry) {
    const Link& link = entry.second;
    const auto found = neighbours_.find(link.rank);
    if (found == neighbours_.end() || !is_silent(link, now) || now - link.opened < silence())
      return false;
    Neighbour& neighbour = found->second;
    if (neighbour.links == 1 || (link.confirmed && now - neighbour.contact >= silence()))
      return false;
    --neighbour.links;
    port_.close(entry.first);
    return true;
  });
}

TimePoint LinkMonitor::assess(Neighbour& neighbour, TimePoint now) {
  const TimePoint overdue = core::after(neighbour.contact, settings_.liveness);
  const std::array starts{
      std::min(neighbour.contact + silence(), neighbour.refused_since),
      core::after(neighbour.refused_since, std::min(refusal_grace, settings_.liveness)), overdue,
      core::after(overdue, silence())};
  std::optional<Level> level;
  TimePoint next = neighbour.exit_due > now ? neighbour.exit_due : core::never;
  for (std::size_t each = 0; each < starts.size(); ++each) {
    if (starts[each] <= now) level = static_cast<Level>(each);
    if (starts[each] > now) next = std::min(next, starts[each]);
  }
  const bool exited = now >= neighbour.exit_due;
  if (level > neighbour.level || exited != neighbour.exited) ++escalations_;
  neighbour.level = level;
  neighbour.exited = exited;
  return next;
}

// TCP backs off exponentially, so a new link notices a healed network sooner than an old one.
TimePoint LinkMonitor::redial(int rank, Neighbour& neighbour, TimePoint now) {
  if ((neighbour.links != 0 && !neighbour.level) || neighbour.exit_due != core::never)
    return core::never;
  if (now >= neighbour.next_dial) {
    neighbour.dialing = true;
    neighbour.next_dial = now + (neighbour.level ? 2 * settings_.heartbeat : silence());
    port_.dial(rank);
  }
  return neighbour.next_dial;
}

TimePoint LinkMonitor::tick(TimePoint now) {
  if (!std::exchange(changed_, false) && now < next_tick_) return next_tick_;
  close_useless_links(now);
  if (now >= next_heartbeat_) {
    next_heartbeat_ = now + settings_.heartbeat;
    ++heartbeats_;
    for (const auto& [id, link] : links_) send_heartbeat(id, link, now);
  }
  next_tick_ = next_heartbeat_;
  suspected_ = reachable_ = 0;
  dialing_ = urgent_ = false;
  for (const auto& [id, link] : links_) {
    if (is_silent(link, now)) continue;
    next_tick_ = std::min(next_tick_, link.confirmed.value_or(now) + silence());
    if (const auto found = neighbours_.find(link.rank); found != neighbours_.end())
      found->second.reachable = true;
  }
  for (auto& [rank, neighbour] : neighbours_) {
    next_tick_ = std::min({next_tick_, assess(neighbour, now), redial(rank, neighbour, now)});
    const bool reachable = std::exchange(neighbour.reachable, false);
    if (neighbour.level) {
      ++suspected_;
      urgent_ = urgent_ || neighbour.exited || neighbour.level > Level::suspected;
    } else if (reachable) {
      ++reachable_;
    } else {
      dialing_ = true;
    }
  }
  return next_tick_;
}

bool LinkMonitor::works(LinkId id, TimePoint now) const {
  const auto found = links_.find(id);
  return found != links_.end() && !is_silent(found->second, now);
}

bool LinkMonitor::suspects(int rank) const {
  const auto found = neighbours_.find(rank);
  return found != neighbours_.end() && found->second.level;
}

std::vector<Alert> LinkMonitor::alerts() const {
  std::vector<Alert> all;
  for (const auto& [rank, neighbour] : neighbours_) {
    if (!neighbour.level) continue;
    Alert& alert = all.emplace_back(
        Alert{rank, *neighbour.level, neighbour.had_contact, neighbour.exited, Errc::peer_died});
    if (neighbour.exit_due != core::never) {
      alert.description = "died";
    } else if (neighbour.refused_since != core::never) {
      alert.description =
          core::format("died, or rank {} cannot reach it {}", settings_.rank, neighbour.problem);
    } else {
      alert.code = Errc::peer_frozen;
      alert.description =
          core::format("is frozen or cut off: it has been silent for {}{}", settings_.liveness,
                       neighbour.had_contact ? "" : port_.describe_way(rank));
    }
  }
  return all;
}

}  // namespace tutti::control
