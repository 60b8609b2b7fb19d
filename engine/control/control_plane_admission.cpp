// How a node gets into its job, and lets others in.

#include <algorithm>
#include <utility>

#include "control/control_plane.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;

/// So many survivors tell the store whom they admit, in case one of them dies.
constexpr int messengers = 3;

}  // namespace

void ControlPlane::rendezvous(std::shared_ptr<os::BlockingPool> blocking_pool,
                              const LaunchConfig& place, const PeerInfo& peer_info) {
  post([this, blocking_pool = std::move(blocking_pool), place, peer_info] {
    self_ = shared_from_this();
    own_info_ = peer_info;
    local_socket_ = os::listen_on(os::Endpoint::local(0));
    if (local_socket_) own_info_.local_name = os::local_endpoint(local_socket_).name();
    timer_ = reactor_->make_timer([this] { tick(); });
    RendezvousClient::Handlers handlers{
        [this](const core::ErrorInfo& cause) { tell(&Events::on_waiting, cause); },
        [this](const core::ErrorInfo& cause) { tell(&Events::on_rendezvous_failed, cause); },
        [this](const PeerTable& peer_table, int rank, const std::vector<GossipMessage>& history,
               os::UniqueFd socket) {
          own_info_.rank = rank;
          if (rendezvous_) secret_ = rendezvous_->secret();
          if (own_info_.has_device) tell(&Events::on_nccl_key, secret_.derive_text("NCCL"));
          enter(peer_table, history, std::move(socket));
        },
        [this](const std::vector<PeerInfo>& peer_infos) { tell(&Events::on_offer, peer_infos); }};
    rendezvous_.emplace(reactor_, blocking_pool, place, own_info_, std::move(handlers)).start();
  });
}

// Frequent enough for the least patient rank.
core::Duration ControlPlane::heartbeat() const {
  const core::Duration strictest(
      std::ranges::min(peer_table_.peers, {}, &PeerInfo::liveness_ns).liveness_ns);
  return std::clamp<core::Duration>(strictest / 5, 1ms, 1s);
}

void ControlPlane::enter(const PeerTable& peer_table, const std::vector<GossipMessage>& history,
                         os::UniqueFd listener) {
  peer_table_ = peer_table;
  const std::uint64_t admitted_by = history.empty() ? 0 : history.back().group;
  tell(&Events::on_peer_table, peer_table_, own_info_.rank, admitted_by);
  const core::TimePoint now = core::Clock::now();
  protocol_.emplace(static_cast<Host&>(*this),
                    Membership::Settings{own_info_.rank, static_cast<int>(peer_table_.peers.size()),
                                         core::Duration(own_info_.liveness_ns), heartbeat()},
                    now);
  for (const GossipMessage& notice : history) protocol_->learn(notice, now);
  if (own_info_.has_device) protocol_->leases.start(now);
  open_for_links(std::move(listener));
  tick();
}

void ControlPlane::open_for_links(os::UniqueFd listener) {
  const auto on_data_link = [this](int rank, DataLink link) {
    tell([rank](Events& to, const auto& held) { to.on_data_link(rank, std::move(*held)); },
         std::make_shared<DataLink>(std::move(link)));
  };
  data_links_.emplace(
      *reactor_, peer_table_, own_info_.rank, secret_, std::move(local_socket_),
      DataLinkConnector::Handlers{on_data_link, [this](int rank, const LinkProblem& problem) {
                                    tell(&Events::on_data_link_failed, rank, problem);
                                  }});
  const auto on_peer_message = [this](int rank, Frame message) {
    tell(&Events::on_peer_message, rank, Bytes(message.begin(), message.end()));
  };
  messenger_.emplace(*reactor_, peer_table_, own_info_.rank, secret_,
                     PeerMessenger::Handlers{on_peer_message, [this](int rank, bool) {
                                               tell(&Events::on_peer_messages_lost, rank);
                                             }});
  const auto on_exit = [this](int rank) {
    if (protocol_) protocol_->membership.note_exit(rank, core::Clock::now());
    tick();
  };
  exit_watcher_.emplace(*reactor_, peer_table_, own_info_.rank, secret_, own_info_.liveness(),
                        ExitWatcher::Handlers{on_exit, [this] { tick(); }});
  const auto on_link = [this](const Hello& hello, ConnectionPtr link) {
    if (hello.type == LinkType::control) return add_link(hello.from, std::move(link), false);
    if (hello.type == LinkType::peer_table) return forward_peer_table(hello.from, std::move(link));
    if (hello.type == LinkType::direct && messenger_)
      return messenger_->add(hello.from, std::move(link));
    if (hello.type == LinkType::exit_watch && exit_watcher_)
      return exit_watcher_->add(hello.from, std::move(link));
    if (data_links_) data_links_->add(hello.from, DataLink::by_tcp(*link));
  };
  listener_.emplace(
      *reactor_, std::move(listener), peer_table_.job, secret_,
      Listener::Handlers{[this](const Hello& hello, FramedConnection&) { return check(hello); },
                         on_link});
}

void ControlPlane::forward_peer_table(int rank, ConnectionPtr link) {
  const auto drop = [this, rank](auto) { peer_table_links_.erase(rank); };
  link->listen({drop, drop, 0});
  link->send(encode(StoreMessage{.type = StoreMessage::Type::complete, .peer_table = peer_table_}));
  peer_table_links_[rank] = std::move(link);
}

std::string ControlPlane::check(const Hello& hello) const {
  if (hello.type == LinkType::data && data_links_) return data_links_->check(hello);
  if (hello.type == LinkType::store || hello.type > LinkType::exit_watch) return wrong_address;
  std::string refusal = check_address(peer_table_, hello, own_info_.rank);
  const bool between_members =
      hello.type == LinkType::control || hello.type == LinkType::exit_watch;
  if (!refusal.empty() || !between_members || !protocol_) return refusal;
  const Membership& membership = protocol_->membership;
  if (membership.has_evicted(hello.from)) return evicted_refusal;
  return membership.has_lost(hello.from) || membership.evicted() ? cut_off_refusal : "";
}

void ControlPlane::take_in_newcomers(const GossipMessage& notice) {
  const auto decision = decision_in(notice);
  if (!decision || decision->newcomers.empty() ||
      decision->newcomers.front().rank != std::ssize(peer_table_.peers)) {
    return;
  }
  peer_table_.peers.insert(peer_table_.peers.end(), decision->newcomers.begin(),
                           decision->newcomers.end());
  tell(&Events::on_peer_table, peer_table_, own_info_.rank, std::uint64_t{0});
  const std::vector<int> survivors = decision->survivors.ranks();
  const auto place = std::ranges::find(survivors, own_info_.rank);
  const bool tells_the_store = place != survivors.end() && place - survivors.begin() < messengers;

  // Later, since the overlay is calling.
  use_protocol([this, notice, tells_the_store](ControlProtocol& protocol, core::TimePoint) {
    protocol.membership.set_heartbeat(heartbeat());
    reconsider_links();
    if (!tells_the_store || !rendezvous_) return;
    std::vector<GossipMessage> history;
    for (const auto& [rank, going] : protocol.membership.gone()) history.push_back(going);
    history.push_back(notice);
    rendezvous_->admit(peer_table_, history);
  });
}

}  // namespace tutti::control
