#include "control/control_plane.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Clock;

constexpr core::Duration drain_interval = 200us;
/// The longest that `close` blocks the control thread, if that is about to end.
constexpr core::Duration max_last_drain = 50ms;

}  // namespace

ControlPlane::ControlPlane(std::shared_ptr<core::Reactor> reactor,
                           std::shared_ptr<core::Reactor> event_reactor,
                           std::weak_ptr<Events> events)
    : reactor_(std::move(reactor)),
      event_reactor_(std::move(event_reactor)),
      events_(std::move(events)) {}

ControlPlane::Joined::Joined(ControlPlane& plane, os::UniqueFd listener, core::TimePoint now)
    : links(*plane.reactor_, plane.peer_table_, plane.own_info_.rank, plane.secret_,
            plane.link_handlers()),
      protocol(plane,
               {plane.own_info_.rank, static_cast<int>(plane.peer_table_.peers.size()),
                core::Duration(plane.own_info_.liveness_ns), plane.heartbeat()},
               now),
      exit_watcher(*plane.reactor_, plane.peer_table_, plane.own_info_.rank, plane.secret_,
                   plane.own_info_.liveness(), plane.exit_handlers()),
      messenger(*plane.reactor_, plane.peer_table_, plane.own_info_.rank, plane.secret_,
                plane.message_handlers()),
      data_links(*plane.reactor_, plane.peer_table_, plane.own_info_.rank, plane.secret_,
                 std::move(plane.local_socket_), plane.data_link_handlers()),
      admission(*plane.reactor_, std::move(listener), plane.secret_, plane.peer_table_,
                protocol.membership, data_links, [&plane](const Hello& hello, ConnectionPtr link) {
                  plane.on_accepted(hello, std::move(link));
                }) {}

void ControlPlane::rendezvous(std::shared_ptr<os::BlockingPool> blocking_pool,
                              const LaunchConfig& config, const PeerInfo& peer_info) {
  post([this, blocking_pool = std::move(blocking_pool), config, peer_info] {
    self_ = shared_from_this();
    own_info_ = peer_info;
    local_socket_ = os::listen_on(os::Endpoint::local(0));
    if (local_socket_) own_info_.local_name = os::local_endpoint(local_socket_).name();
    timer_ = reactor_->make_timer([this] { tick(); });
    RendezvousClient::Handlers handlers{
        [this](const core::ErrorInfo& cause) { emit(&Events::on_waiting, cause); },
        [this](const core::ErrorInfo& cause) { emit(&Events::on_rendezvous_failed, cause); },
        [this](const PeerTable& peer_table, int rank, const std::vector<GossipMessage>& history,
               os::UniqueFd socket) {
          own_info_.rank = rank;
          if (rendezvous_) secret_ = rendezvous_->secret();
          if (own_info_.has_device) emit(&Events::on_nccl_key, secret_.derive_text("NCCL"));
          join(peer_table, history, std::move(socket));
        },
        [this](const std::vector<PeerInfo>& peers) { emit(&Events::on_candidates, peers); }};
    rendezvous_.emplace(reactor_, blocking_pool, config, own_info_, std::move(handlers)).start();
  });
}

// A fifth of the shortest liveness timeout of any rank.
core::Duration ControlPlane::heartbeat() const {
  const core::Duration strictest(
      std::ranges::min(peer_table_.peers, {}, &PeerInfo::liveness_ns).liveness_ns);
  return std::clamp<core::Duration>(strictest / 5, 1ms, 1s);
}

void ControlPlane::join(const PeerTable& peer_table, const std::vector<GossipMessage>& history,
                        os::UniqueFd listener) {
  peer_table_ = peer_table;
  const std::uint64_t admitted_by = history.empty() ? 0 : history.back().group;
  emit(&Events::on_peer_table, peer_table_, own_info_.rank, admitted_by);
  const core::TimePoint now = Clock::now();
  joined_ = std::make_unique<Joined>(*this, std::move(listener), now);
  for (const GossipMessage& notice : history) joined_->protocol.learn(notice, now);
  if (own_info_.has_device) joined_->protocol.leases.start(now);
  tick();
}

GossipLinks::Handlers ControlPlane::link_handlers() {
  const auto on_up = [this](LinkId id, int rank, bool dialed, std::size_t packet_size) {
    Membership& membership = joined_->protocol.membership;
    if (dialed && !membership.leaving()) joined_->exit_watcher.watch(rank);
    membership.link_up(id, rank, dialed, packet_size, Clock::now());
    tick();
  };
  const auto on_frame = [this](LinkId id, Frame frame) {
    joined_->protocol.receive(id, frame, Clock::now());
    tick();
  };
  const auto on_down = [this](LinkId id, bool orderly) {
    joined_->protocol.membership.link_down(id, orderly, Clock::now());
    tick();
  };
  const auto on_dial_failed = [this](int rank, DialError error, const std::string& problem) {
    Membership& membership = joined_->protocol.membership;
    const core::TimePoint now = Clock::now();
    membership.dial_failed(rank, error, problem, now);
    if (joined_->exit_watcher.has_exited_here(rank)) membership.note_exit(rank, now);
    tick();
  };
  return {on_up, on_frame, on_down, on_dial_failed};
}

ExitWatcher::Handlers ControlPlane::exit_handlers() {
  const auto on_exit = [this](int rank) {
    joined_->protocol.membership.note_exit(rank, Clock::now());
    tick();
  };
  return {on_exit, [this] { tick(); }};
}

PeerMessenger::Handlers ControlPlane::message_handlers() {
  const auto on_message = [this](int rank, Frame message) {
    emit(&Events::on_peer_message, rank, Bytes(message.begin(), message.end()));
  };
  return {on_message, [this](int rank, bool) { emit(&Events::on_peer_messages_lost, rank); }};
}

DataLinkConnector::Handlers ControlPlane::data_link_handlers() {
  const auto on_link = [this](int rank, DataLink link) {
    emit([rank](Events& to, const auto& held) { to.on_data_link(rank, std::move(*held)); },
         std::make_shared<DataLink>(std::move(link)));
  };
  const auto on_failure = [this](int rank, const LinkProblem& problem) {
    emit(&Events::on_data_link_failed, rank, problem);
  };
  return {on_link, on_failure};
}

void ControlPlane::on_accepted(const Hello& hello, ConnectionPtr link) {
  switch (hello.type) {
    case LinkType::control: return joined_->links.accept(hello.from, std::move(link));
    case LinkType::direct: return joined_->messenger.add(hello.from, std::move(link));
    case LinkType::exit_watch: return joined_->exit_watcher.add(hello.from, std::move(link));
    default: return joined_->data_links.add(hello.from, DataLink::by_tcp(*link));
  }
}

void ControlPlane::use_protocol(std::function<void(ControlProtocol&, core::TimePoint)> function) {
  post([this, function = std::move(function)] {
    if (joined_) function(joined_->protocol, Clock::now());
    tick();
  });
}

void ControlPlane::send_to_peer(int rank, Bytes message) {
  post([this, rank, message = std::move(message)] {
    if (joined_) joined_->messenger.send(rank, message);
  });
}

bool ControlPlane::has_delivered_messages(std::vector<int> ranks) {
  if (messages_delivered_) return true;
  post([this, ranks = std::move(ranks)] {
    messages_delivered_ = std::ranges::all_of(
        ranks, [&](int rank) { return !joined_ || joined_->messenger.drain(rank); });
  });
  return false;
}

void ControlPlane::open_data_link(int rank) {
  post([this, rank] {
    if (joined_) joined_->data_links.open(rank);
  });
}

void ControlPlane::admit_newcomers(const GossipMessage& notice) {
  const auto decision = decision_in(notice);
  if (!decision || !joined_->admission.add_newcomers(*decision)) return;
  emit(&Events::on_peer_table, peer_table_, own_info_.rank, std::uint64_t{0});
  const bool reports = joined_->admission.reports_to_store(*decision);

  // Posted, since the protocol is the caller and must not be re-entered.
  use_protocol([this, notice, reports](ControlProtocol& protocol, core::TimePoint) {
    protocol.membership.set_heartbeat(heartbeat());
    reconsider_links();
    if (reports && rendezvous_)
      rendezvous_->admit(peer_table_, joined_->admission.history_for(notice));
  });
}

void ControlPlane::deliver(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  admit_newcomers(notice);
  if (notice.type == lost && notice.rank == own_info_.rank && rendezvous_) rendezvous_->hang_up();
  if (notice.type == lost) joined_->messenger.forget(notice.rank);
  if (notice.type == lost) joined_->exit_watcher.forget(notice.rank);
  if (notice.is_departure()) joined_->data_links.note_gone(notice.rank);
  const int partner = notice.type == link_failed ? partner_in(notice.group, own_info_.rank) : -1;
  if (partner >= 0) {
    joined_->data_links.reset(partner, notice.round);
    post([this] { reconsider_links(); });  // Posted, so as not to re-enter the protocol.
  }
  emit(&Events::on_notice, notice);
  if (!Leases::is_failure(notice)) return;
  // This comes back from the event thread after anything that the event handler publishes.
  ++unapplied_failures_;
  event_reactor_->post([self = shared_from_this()] {
    self->post([&plane = *self] {
      --plane.unapplied_failures_;
      plane.tick();
    });
  });
}

// A rank that is leaving has no group left to fail, so it need not wait for its event handlers.
bool ControlPlane::is_settled() const {
  return (unapplied_failures_ == 0 || close_deadline_ != core::never) && fences_posted_ == 0;
}

// No lease is granted from here until the fence has begun, so the longest lease is long enough.
std::shared_ptr<core::Fence> ControlPlane::fence(std::shared_ptr<void> thread) {
  ++fences_posted_;
  auto fence = std::make_shared<core::Fence>(max_lease);
  post([this, fence, thread = std::move(thread)] {
    --fences_posted_;
    if (!joined_) return;
    thread_ = thread;
    joined_->protocol.leases.fence([fence](core::TimePoint end) { fence->shorten(end); },
                                   Clock::now());
    tick();
  });
  return fence;
}

void ControlPlane::reconsider_links() {
  if (!joined_) return;
  joined_->admission.reconsider();
  joined_->data_links.reconsider();
}

void ControlPlane::half_window_elapsed(const ViewChange& change) {
  emit(&Events::on_half_window_elapsed, change);
}

std::string ControlPlane::shortage() const {
  const int error = std::max(joined_->admission.shortage(), joined_->data_links.shortage());
  return error == 0 ? "" : os::describe_errno(error);
}

void ControlPlane::tick() {
  if (!joined_) return;
  const core::TimePoint now = Clock::now();
  const core::TimePoint next = joined_->protocol.tick(now);
  const bool is_fenced = joined_->protocol.leases.has_fences();
  timer_->set(is_fenced ? next : std::min(next, close_deadline_));
  const Membership& membership = joined_->protocol.membership;
  if (membership.connected() && !joined_->exit_watcher.dialing() &&
      !std::exchange(reported_connected_, true))
    emit(&Events::on_connected);
  const std::uint64_t heartbeats = membership.monitor().heartbeats();
  if (std::exchange(heartbeats_, heartbeats) != heartbeats) on_heartbeat(membership);
  if (is_fenced) return;
  if (close_deadline_ == core::never) return thread_.reset();
  if (now >= close_deadline_ || membership.goodbye_heard()) {
    post([this] { stop_once_drained(); });  // Posted, since it may destroy the caller.
  }
}

void ControlPlane::on_heartbeat(const Membership& membership) {
  const LinkMonitor& monitor = membership.monitor();
  const core::Duration interval = monitor.settings().heartbeat;
  const core::TimePoint now = Clock::now();
  for (const auto& [id, link] : monitor.links()) {
    const bool lasting = now - link.opened > interval && !monitor.is_silent(link, now);
    if (lasting && own_info_.rank < link.rank && !membership.gone().contains(link.rank))
      joined_->exit_watcher.watch(link.rank);
  }
  joined_->data_links.on_heartbeat(interval);
  emit(&Events::on_heartbeat, interval);
}

void ControlPlane::close(core::Duration timeout, const core::MaybeError& cause) {
  post([this, timeout, cause] {
    if (joined_) {
      joined_->protocol.membership.leave(Clock::now());
      // After a fence, `thread_` keeps the thread alive, so the wait need not block it.
      const core::Duration wait = thread_ ? std::max(timeout, max_last_drain) : timeout;
      close_deadline_ = std::min(close_deadline_, Clock::now() + wait);
      if (wait > 0s) return tick();
      const core::TimePoint until = Clock::now() + max_last_drain;
      while (!joined_->links.drain() && Clock::now() < until)
        std::this_thread::sleep_for(drain_interval);
    } else if (rendezvous_) {
      rendezvous_->leave(cause);
    }
    stop();
  });
}

// If a link ends before the goodbye has arrived, the neighbour concludes that this rank died.
void ControlPlane::stop_once_drained() {
  const core::TimePoint now = Clock::now();
  if (!joined_ || now >= close_deadline_ || joined_->links.drain()) return stop();
  timer_->set(now + drain_interval);
}

void ControlPlane::simulate_crash() {
  post([this] { stop(); });
}

void ControlPlane::stop() {
  rendezvous_.reset();
  local_socket_ = {};
  joined_.reset();
  timer_.reset();
  thread_.reset();
  if (std::exchange(self_, nullptr)) emit(&Events::on_closed);
}

}  // namespace tutti::control
