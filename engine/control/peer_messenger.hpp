#pragma once

#include <functional>
#include <map>
#include <vector>

#include "control/connection/dial.hpp"

namespace tutti::control {

/// Carries messages directly between two ranks, in order, over links that it opens on demand. No
/// third rank relays them, so a missing answer is the addressee's doing. For one thread.
class PeerMessenger {
 public:
  /// The rank of a process outside the job. Such a process sends first, and the receiver gives it a
  /// negative rank of its own.
  static constexpr int outsider = -1;

  struct Handlers {
    std::function<void(int rank, Frame)> on_peer_message;
    /// Direct messages may have been lost. `no_listener` is as in a DialResult.
    std::function<void(int rank, bool no_listener)> on_failure;
  };

  /// The peer table must outlive it.
  PeerMessenger(core::Reactor& reactor, const PeerTable& peer_table, int rank, Secret secret,
                Handlers handlers)
      : reactor_(reactor),
        peer_table_(peer_table),
        rank_(rank),
        secret_(std::move(secret)),
        handlers_(std::move(handlers)) {}

  void send(int rank, Bytes message);
  /// Takes a link that the other side has opened.
  void add(int rank, ConnectionPtr link);
  /// As `FramedConnection::drain`, for all direct messages to that rank.
  bool drain(int rank);
  void forget(int rank) { peers_.erase(rank); }

 private:
  struct Peer {
    /// Messages are sent on the first. There are two if both sides dialed at once.
    std::vector<ConnectionPtr> links;
    std::optional<Connector> dial;
    std::vector<Bytes> queued;
  };

  void on_dialed(int rank, DialResult result);

  core::Reactor& reactor_;
  const PeerTable& peer_table_;
  int rank_;
  Secret secret_;
  Handlers handlers_;
  std::map<int, Peer> peers_;
  int last_outsider_ = outsider;
};

}  // namespace tutti::control
