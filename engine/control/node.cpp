#include "control/node.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "os/interfaces.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Clock;

constexpr core::Duration drain_interval = 200us;
/// For a thread that is about to end, and so has to block.
constexpr core::Duration longest_last_drain = 50ms;

}  // namespace

Node::Node(std::shared_ptr<core::Reactor> reactor, std::weak_ptr<Events> events)
    : reactor_(std::move(reactor)), events_(std::move(events)) {}

void Node::use_overlay(std::function<void(Overlay&, core::TimePoint)> function) {
  post([this, function = std::move(function)] {
    if (overlay_) function(*overlay_, Clock::now());
    tick();
  });
}

void Node::send_letter(int rank, Bytes letter) {
  post([this, rank, letter = std::move(letter)] {
    if (courier_) courier_->send(rank, letter);
  });
}

void Node::open_data_link(int rank) {
  post([this, rank] {
    if (data_links_) data_links_->open(rank);
  });
}

void Node::dial(int rank) {
  dials_.try_emplace(
      rank, *reactor_, roster_.cards[static_cast<std::size_t>(rank)].endpoint,
      Hello{.purpose = Purpose::control, .job = roster_.job, .from = card_.rank, .to = rank},
      secret_, [this, rank](const DialResult& result) { on_dialed(rank, result); });
}

std::string Node::describe_way(int rank) const {
  const os::Endpoint& endpoint = roster_.cards[static_cast<std::size_t>(rank)].endpoint;
  return core::text(", as rank ", card_.rank, " dials it at ", endpoint.to_string(), " ",
                    os::describe_route(endpoint));
}

void Node::on_dialed(int rank, const DialResult& result) {
  ConnectionPtr connection = dials_.extract(rank).mapped().take();
  if (result.outcome == DialResult::Outcome::connected) {
    add_link(rank, std::move(connection), true);
  } else if (overlay_) {
    using Rebuff = Membership::Rebuff;
    Rebuff rebuff = result.vacant ? Rebuff::vacant : Rebuff::unreachable;
    if (result.problem == evicted_refusal) rebuff = Rebuff::evicted;
    const os::Endpoint& endpoint = roster_.cards[static_cast<std::size_t>(rank)].endpoint;
    overlay_->membership.dial_failed(
        rank, rebuff, core::text("at ", endpoint.to_string(), ": ", result.problem), Clock::now());
    tick();
  }
}

void Node::add_link(int rank, ConnectionPtr connection, bool dialed) {
  const Membership::LinkId id = next_link_++;
  const auto on_frame = [this, id](Frame frame) {
    if (overlay_) overlay_->receive(id, frame, Clock::now());
    tick();
  };
  const auto on_end = [this, id](int error) {
    close(id);
    if (overlay_) overlay_->membership.link_down(id, error == 0, Clock::now());
    tick();
  };
  connection->listen({on_frame, on_end, Connection::max_frame, &reading_});
  {
    const std::scoped_lock lock(links_mutex_);
    links_[id] = std::move(connection);
  }
  if (overlay_) overlay_->membership.link_up(id, rank, dialed, Clock::now());
  tick();
}

void Node::send(Membership::LinkId link, Frame frame) { links_.at(link)->send(frame); }

void Node::close(Membership::LinkId link) {
  const std::scoped_lock lock(links_mutex_);
  links_.erase(link);
}

void Node::deliver(const Notice& notice) {
  take_in_newcomers(notice);
  if (notice.type == Notice::Type::lost && notice.rank == card_.rank && meeting_)
    meeting_->hang_up();
  if (notice.type == Notice::Type::lost && courier_) courier_->forget(notice.rank);
  tell([&](Events& to) { to.on_notice(notice); });
}

void Node::hurry(const Motion& motion) {
  tell([&](Events& to) { to.on_hurry(motion); });
}

void Node::tick() {
  if (!overlay_) return;
  const core::TimePoint now = Clock::now();
  alarm_->set(std::min(overlay_->tick(now), closing_by_));
  const Membership& membership = overlay_->membership;
  const bool heard = membership.goodbye_heard();
  if (membership.connected() && !std::exchange(connected_, true)) {
    tell([](Events& to) { to.on_connected(); });
  }
  if (std::exchange(heartbeats_, membership.heartbeats()) != membership.heartbeats()) {
    tell([](Events& to) { to.on_heartbeat(); });
  }
  if (closing_by_ != core::never && (now >= closing_by_ || heard)) {
    post([this] { stop_once_drained(); });  // Later, since a listener or a link may be calling.
  }
}

void Node::close(core::Duration patience, const core::Fault& cause) {
  post([this, patience, cause] {
    if (overlay_) {
      overlay_->membership.leave(Clock::now());
      closing_by_ = std::min(closing_by_, Clock::now() + patience);
      if (patience > 0s) return tick();
      const core::TimePoint until = Clock::now() + longest_last_drain;
      while (!drain_links() && Clock::now() < until) std::this_thread::sleep_for(drain_interval);
    } else if (meeting_) {
      meeting_->leave(cause);
    }
    stop();
  });
}

bool Node::drain_links() const {
  return std::ranges::count_if(links_, [](const auto& link) { return !link.second->drain(); }) == 0;
}

// A neighbour whose link ends before the goodbye has come takes this rank for dead.
void Node::stop_once_drained() {
  const core::TimePoint now = Clock::now();
  if (now >= closing_by_ || drain_links()) return stop();
  alarm_->set(now + drain_interval);
}

void Node::vanish() {
  post([this] { stop(); });
}

void Node::stop() {
  meeting_.reset();
  roster_links_.clear();
  listener_.reset();
  local_socket_ = {};
  data_links_.reset();
  courier_.reset();
  overlay_.reset();
  alarm_.reset();
  dials_.clear();
  {
    const std::scoped_lock lock(links_mutex_);
    links_.clear();
  }
  if (std::exchange(self_, nullptr)) tell([](Events& to) { to.on_closed(); });
}

bool Node::up_to_date() const {
  const std::scoped_lock lock(links_mutex_);
  // In this order: bytes that have left a socket are counted by then.
  return std::ranges::none_of(
             links_, [](const auto& link) { return os::has_input(link.second->socket()); }) &&
         reading_ == 0;
}

}  // namespace tutti::control
