#pragma once

#include <functional>
#include <map>
#include <string>

#include "control/connection/dial.hpp"
#include "control/consensus/link_monitor.hpp"

namespace tutti::control {

/// Owns one rank's control links, and the dials that open them. The ControlProtocol decides whom to
/// dial and what to send. For the control thread.
class GossipLinks {
 public:
  /// They may dial, send and close links, but must not destroy this object.
  struct Handlers {
    std::function<void(LinkId, int rank, bool dialed, std::size_t packet_size)> on_up;
    std::function<void(LinkId, Frame)> on_frame;
    /// Not called for a link that this side closes.
    std::function<void(LinkId, bool orderly)> on_down;
    std::function<void(int rank, DialError, const std::string& problem)> on_dial_failed;
  };

  /// The peer table must outlive it.
  GossipLinks(core::Reactor& reactor, const PeerTable& peer_table, int rank, Secret secret,
              Handlers handlers)
      : reactor_(reactor),
        peer_table_(peer_table),
        rank_(rank),
        secret_(std::move(secret)),
        handlers_(std::move(handlers)) {}

  // As in Port. No handler runs inside these.
  void dial(int rank);
  void cancel_dial(int rank) { dials_.erase(rank); }
  [[nodiscard]] std::string describe_way(int rank) const;
  void send(LinkId link, Frame frame) { links_.at(link)->send(frame); }
  void close(LinkId link);

  /// Takes a link that the other side has opened, and calls `on_up` at once.
  void accept(int rank, ConnectionPtr connection) { add(rank, std::move(connection), false); }
  /// As `FramedConnection::drain`, for all links.
  [[nodiscard]] bool drain();

 private:
  [[nodiscard]] const os::Endpoint& endpoint_of(int rank) const {
    return peer_table_.peers[static_cast<std::size_t>(rank)].endpoint;
  }
  void on_dialed(int rank, DialResult result);
  void add(int rank, ConnectionPtr connection, bool dialed);

  core::Reactor& reactor_;
  const PeerTable& peer_table_;
  int rank_;
  Secret secret_;
  Handlers handlers_;
  std::map<LinkId, ConnectionPtr> links_;
  std::map<int, Connector> dials_;
  LinkId next_id_ = 0;
};

}  // namespace tutti::control
