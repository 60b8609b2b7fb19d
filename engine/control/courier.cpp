#include "control/courier.hpp"

#include <utility>

namespace tutti::control {

void Courier::send(int rank, Bytes letter) {
  if (!peers_.contains(rank) && (rank < 0 || rank >= std::ssize(roster_.cards))) return;
  Peer& peer = peers_[rank];
  if (!peer.links.empty()) return peer.links.front()->send(letter);
  peer.queued.push_back(std::move(letter));
  if (peer.dial) return;
  peer.dial.emplace(
      reactor_, roster_.cards[static_cast<std::size_t>(rank)].endpoint,
      Hello{.purpose = Purpose::letters, .job = roster_.job, .from = rank_, .to = rank}, secret_,
      [this, rank](const DialResult& result) { on_dialed(rank, result); });
}

bool Courier::drain(int rank) {
  const auto found = peers_.find(rank);
  if (found == peers_.end()) return true;
  const Peer& peer = found->second;
  return peer.queued.empty() && (peer.links.empty() || peer.links.front()->drain());
}

void Courier::on_dialed(int rank, const DialResult& result) {
  std::optional<Dial>& dial = peers_[rank].dial;
  ConnectionPtr link = dial ? dial->take() : nullptr;
  dial.reset();
  if (result.outcome == DialResult::Outcome::connected) return add(rank, std::move(link));
  forget(rank);
  handlers_.on_failure(rank, result.vacant);
}

void Courier::add(int rank, ConnectionPtr link) {
  if (rank < 0) rank = --last_outsider_;
  link->listen({[this, rank](Frame frame) { handlers_.on_letter(rank, frame); },
                [this, rank](int) {
                  forget(rank);
                  if (rank >= 0) handlers_.on_failure(rank, false);
                }});
  Peer& peer = peers_[rank];
  peer.links.push_back(std::move(link));
  for (const Bytes& letter : std::exchange(peer.queued, {})) peer.links.front()->send(letter);
}

}  // namespace tutti::control
