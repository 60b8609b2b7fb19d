#include "control/control_plane.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "os/net/interfaces.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Clock;

constexpr core::Duration drain_interval = 200us;
/// For a thread that is about to end, and so has to block.
constexpr core::Duration max_last_drain = 50ms;

}  // namespace

ControlPlane::ControlPlane(std::shared_ptr<core::Reactor> reactor,
                           std::shared_ptr<core::Reactor> event_reactor,
                           std::weak_ptr<Events> events)
    : reactor_(std::move(reactor)),
      event_reactor_(std::move(event_reactor)),
      events_(std::move(events)) {}

void ControlPlane::use_protocol(std::function<void(ControlProtocol&, core::TimePoint)> function) {
  post([this, function = std::move(function)] {
    if (protocol_) function(*protocol_, Clock::now());
    tick();
  });
}

void ControlPlane::send_to_peer(int rank, Bytes message) {
  post([this, rank, message = std::move(message)] {
    if (messenger_) messenger_->send(rank, message);
  });
}

bool ControlPlane::has_delivered_messages(std::vector<int> ranks) {
  if (messages_delivered_) return true;
  post([this, ranks = std::move(ranks)] {
    messages_delivered_ = std::ranges::all_of(
        ranks, [&](int rank) { return !messenger_ || messenger_->drain(rank); });
  });
  return false;
}

void ControlPlane::open_data_link(int rank) {
  post([this, rank] {
    if (data_links_) data_links_->open(rank);
  });
}

void ControlPlane::dial(int rank) {
  dials_.erase(rank);
  dials_.try_emplace(
      rank, *reactor_, peer_table_.peers[static_cast<std::size_t>(rank)].endpoint,
      Hello{.type = LinkType::control, .job = peer_table_.job, .from = own_info_.rank, .to = rank},
      secret_, [this, rank](const DialResult& result) { on_dialed(rank, result); });
}

std::string ControlPlane::describe_way(int rank) const {
  const os::Endpoint& endpoint = peer_table_.peers[static_cast<std::size_t>(rank)].endpoint;
  return core::text(", as rank ", own_info_.rank, " dials it at ", endpoint.to_string(), " ",
                    os::describe_route(endpoint));
}

void ControlPlane::on_dialed(int rank, const DialResult& result) {
  ConnectionPtr connection = dials_.extract(rank).mapped().take();
  if (!protocol_ || !exit_watcher_) return;
  if (result.outcome == DialResult::Outcome::connected) {
    if (!protocol_->membership.leaving()) exit_watcher_->watch(rank);
    return add_link(rank, std::move(connection), true);
  }
  DialError error = DialError::refused;
  if (result.outcome == DialResult::Outcome::shortage) error = DialError::local;
  if (result.problem == evicted_refusal) error = DialError::evicted;
  const os::Endpoint& endpoint = peer_table_.peers[static_cast<std::size_t>(rank)].endpoint;
  const core::TimePoint now = Clock::now();
  protocol_->membership.dial_failed(
      rank, error, core::text("at ", endpoint.to_string(), ": ", result.problem), now);
  if (exit_watcher_->has_exited_here(rank)) protocol_->membership.note_exit(rank, now);
  tick();
}

void ControlPlane::add_link(int rank, ConnectionPtr connection, bool dialed) {
  const LinkId id = next_link_++;
  const auto on_frame = [this, id](Frame frame) {
    if (protocol_) protocol_->receive(id, frame, Clock::now());
    tick();
  };
  const auto on_end = [this, id](int error) {
    links_.erase(id);
    if (protocol_) protocol_->membership.link_down(id, error == 0, Clock::now());
    tick();
  };
  connection->listen({on_frame, on_end, FramedConnection::max_frame});
  const std::size_t packet_size = os::packet_size(connection->socket());
  links_[id] = std::move(connection);
  if (protocol_) protocol_->membership.link_up(id, rank, dialed, packet_size, Clock::now());
  tick();
}

void ControlPlane::send(LinkId link, Frame frame) { links_.at(link)->send(frame); }

void ControlPlane::close(LinkId link) {
  links_.at(link)->break_off();
  links_.erase(link);
}

void ControlPlane::deliver(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  take_in_newcomers(notice);
  if (notice.type == lost && notice.rank == own_info_.rank && rendezvous_) rendezvous_->hang_up();
  if (notice.type == lost && messenger_) messenger_->forget(notice.rank);
  if (notice.type == lost && exit_watcher_) exit_watcher_->forget(notice.rank);
  if (notice.type <= exited && data_links_) data_links_->note_gone(notice.rank);
  const int partner = notice.type == link_failed ? partner_in(notice.group, own_info_.rank) : -1;
  if (partner >= 0 && data_links_) {
    data_links_->reset(partner, notice.round);
    post([this] { reconsider_links(); });  // Later, since the overlay is calling.
  }
  tell(&Events::on_notice, notice);
  if (!Leases::is_failure(notice)) return;
  // This comes back behind whatever that event publishes.
  ++unapplied_failures_;
  event_reactor_->post([self = shared_from_this()] {
    self->post([&node = *self] {
      --node.unapplied_failures_;
      node.tick();
    });
  });
}

// A rank that is leaving has no group left to fail.
bool ControlPlane::is_settled() const {
  return (unapplied_failures_ == 0 || closing_by_ != core::never) && fences_posted_ == 0;
}

// No lease is granted from here until the fence has begun, so the longest lease is long enough.
std::shared_ptr<core::Fence> ControlPlane::fence(std::shared_ptr<void> thread) {
  ++fences_posted_;
  auto fence = std::make_shared<core::Fence>(max_lease);
  post([this, fence, thread = std::move(thread)] {
    --fences_posted_;
    if (!protocol_) return;
    thread_ = thread;
    protocol_->leases.fence([fence](core::TimePoint end) { fence->shorten(end); }, Clock::now());
    tick();
  });
  return fence;
}

void ControlPlane::reconsider_links() {
  if (listener_) listener_->reconsider();
  if (data_links_) data_links_->reconsider();
}

void ControlPlane::half_window_elapsed(const ViewChange& change) {
  tell(&Events::on_half_window_elapsed, change);
}

std::string ControlPlane::shortage() const {
  const int error =
      std::max(listener_ ? listener_->shortage() : 0, data_links_ ? data_links_->shortage() : 0);
  return error == 0 ? "" : os::describe_errno(error);
}

void ControlPlane::tick() {
  if (!protocol_ || !exit_watcher_) return;
  const core::TimePoint now = Clock::now();
  const core::TimePoint next = protocol_->tick(now);
  const bool is_fenced = protocol_->leases.has_fences();
  timer_->set(is_fenced ? next : std::min(next, closing_by_));
  const Membership& membership = protocol_->membership;
  if (membership.connected() && !exit_watcher_->dialing() && !std::exchange(connected_, true))
    tell(&Events::on_connected);
  const std::uint64_t heartbeats = membership.monitor().heartbeats();
  if (std::exchange(heartbeats_, heartbeats) != heartbeats) on_heartbeat(membership);
  if (is_fenced) return;
  if (closing_by_ == core::never) return thread_.reset();
  if (now >= closing_by_ || membership.goodbye_heard()) {
    post([this] { stop_once_drained(); });  // Later, since a listener or a link may be calling.
  }
}

void ControlPlane::on_heartbeat(const Membership& membership) {
  const LinkMonitor& monitor = membership.monitor();
  const core::Duration interval = monitor.settings().heartbeat;
  const core::TimePoint now = Clock::now();
  for (const auto& [id, link] : monitor.links()) {
    const bool lasting = now - link.opened > interval && !monitor.is_silent(link, now);
    if (lasting && own_info_.rank < link.rank && !membership.gone().contains(link.rank) &&
        exit_watcher_)
      exit_watcher_->watch(link.rank);
  }
  if (data_links_) data_links_->on_heartbeat(interval);
  tell(&Events::on_heartbeat, interval);
}

void ControlPlane::close(core::Duration timeout, const core::MaybeError& cause) {
  post([this, timeout, cause] {
    if (protocol_) {
      protocol_->membership.leave(Clock::now());
      // With a fence, the thread does not end before this node has.
      const core::Duration wait = thread_ ? std::max(timeout, max_last_drain) : timeout;
      closing_by_ = std::min(closing_by_, Clock::now() + wait);
      if (wait > 0s) return tick();
      const core::TimePoint until = Clock::now() + max_last_drain;
      while (!drain_links() && Clock::now() < until) std::this_thread::sleep_for(drain_interval);
    } else if (rendezvous_) {
      rendezvous_->leave(cause);
    }
    stop();
  });
}

bool ControlPlane::drain_links() const {
  return std::ranges::count_if(links_, [](const auto& link) { return !link.second->drain(); }) == 0;
}

// A neighbour whose link ends before the goodbye has come takes this rank for dead.
void ControlPlane::stop_once_drained() {
  const core::TimePoint now = Clock::now();
  if (now >= closing_by_ || drain_links()) return stop();
  timer_->set(now + drain_interval);
}

void ControlPlane::simulate_crash() {
  post([this] { stop(); });
}

void ControlPlane::stop() {
  rendezvous_.reset();
  peer_table_links_.clear();
  listener_.reset();
  local_socket_ = {};
  data_links_.reset();
  messenger_.reset();
  exit_watcher_.reset();
  protocol_.reset();
  timer_.reset();
  dials_.clear();
  links_.clear();
  thread_.reset();
  if (std::exchange(self_, nullptr)) tell(&Events::on_closed);
}

}  // namespace tutti::control
