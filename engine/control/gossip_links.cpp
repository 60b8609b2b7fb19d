#include "control/gossip_links.hpp"

#include <algorithm>
#include <utility>

#include "os/net/interfaces.hpp"

namespace tutti::control {

void GossipLinks::dial(int rank) {
  dials_.erase(rank);
  dials_.try_emplace(
      rank, reactor_, endpoint_of(rank),
      Hello{.type = LinkType::control, .job = peer_table_.job, .from = rank_, .to = rank}, secret_,
      [this, rank](DialResult result) { on_dialed(rank, std::move(result)); });
}

std::string GossipLinks::describe_way(int rank) const {
  const os::Endpoint& endpoint = endpoint_of(rank);
  return core::format(", as rank {} dials it at {} {}", rank_, endpoint.to_string(),
                      os::describe_route(endpoint));
}

void GossipLinks::on_dialed(int rank, DialResult result) {
  dials_.erase(rank);
  if (result.connection) return add(rank, std::move(result.connection), true);
  DialError error = DialError::refused;
  if (result.outcome == DialResult::Outcome::shortage) error = DialError::local;
  if (result.problem == evicted_refusal) error = DialError::evicted;
  handlers_.on_dial_failed(
      rank, error, core::format("at {}: {}", endpoint_of(rank).to_string(), result.problem));
}

void GossipLinks::add(int rank, ConnectionPtr connection, bool dialed) {
  const LinkId id = next_id_++;
  const auto on_frame = [this, id](Frame frame) { handlers_.on_frame(id, frame); };
  const auto on_end = [this, id](int error) {
    links_.erase(id);
    handlers_.on_down(id, error == 0);
  };
  connection->listen({on_frame, on_end, FramedConnection::max_frame});
  const std::size_t packet_size = os::packet_size(connection->socket());
  links_[id] = std::move(connection);
  handlers_.on_up(id, rank, dialed, packet_size);
}

void GossipLinks::close(LinkId link) {
  links_.at(link)->break_off();
  links_.erase(link);
}

// Every link must get its turn to write, so this does not stop at the first that is not drained.
bool GossipLinks::drain() {
  return std::ranges::count_if(links_, [](const auto& link) { return !link.second->drain(); }) == 0;
}

}  // namespace tutti::control
