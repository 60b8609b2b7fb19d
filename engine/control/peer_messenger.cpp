#include "control/peer_messenger.hpp"

#include <utility>

namespace tutti::control {

void PeerMessenger::send(int rank, Bytes message) {
  if (!peers_.contains(rank) && (rank < 0 || rank >= std::ssize(peer_table_.peers))) return;
  Peer& peer = peers_[rank];
  if (!peer.links.empty()) return peer.links.front()->send(message);
  peer.queued.push_back(std::move(message));
  if (peer.dial) return;
  peer.dial.emplace(
      reactor_, peer_table_.peers[static_cast<std::size_t>(rank)].endpoint,
      Hello{.type = LinkType::direct, .job = peer_table_.job, .from = rank_, .to = rank}, secret_,
      [this, rank](DialResult result) { on_dialed(rank, std::move(result)); });
}

bool PeerMessenger::drain(int rank) {
  const auto found = peers_.find(rank);
  if (found == peers_.end()) return true;
  const Peer& peer = found->second;
  return peer.queued.empty() && (peer.links.empty() || peer.links.front()->drain());
}

void PeerMessenger::on_dialed(int rank, DialResult result) {
  peers_[rank].dial.reset();
  if (result.connection) return add(rank, std::move(result.connection));
  forget(rank);
  handlers_.on_failure(rank, result.no_listener);
}

void PeerMessenger::add(int rank, ConnectionPtr link) {
  if (rank < 0) rank = --last_outsider_;
  link->listen({[this, rank](Frame frame) { handlers_.on_peer_message(rank, frame); },
                [this, rank](int) {
                  forget(rank);
                  if (rank >= 0) handlers_.on_failure(rank, false);
                }});
  Peer& peer = peers_[rank];
  peer.links.push_back(std::move(link));
  for (const Bytes& message : std::exchange(peer.queued, {})) peer.links.front()->send(message);
}

}  // namespace tutti::control
