#pragma once

#include <functional>
#include <map>
#include <vector>

#include "control/connection/dial.hpp"

namespace tutti::control {

/// Finds proof that a neighbour's process has ended. For the control thread.
///
/// A reset or a refusal proves nothing, since a firewall sends the same. An orderly close is proof,
/// but the kernel sends a reset instead if the process had unread bytes. So neighbours on different
/// machines keep a second link, on which nothing is ever sent. Within a machine, the proof is that
/// the rank's Unix socket is gone.
class ExitWatcher {
 public:
  struct Handlers {
    std::function<void(int rank)> on_exit;
    std::function<void()> on_dialed;
  };

  /// The peer table must outlive it. A link that is idle for `liveness` is probed.
  ExitWatcher(core::Reactor& reactor, const PeerTable& peer_table, int rank, Secret secret,
              core::Duration liveness, Handlers handlers)
      : reactor_(reactor),
        peer_table_(peer_table),
        rank_(rank),
        secret_(std::move(secret)),
        liveness_(liveness),
        handlers_(std::move(handlers)) {}

  /// Opens the second link to a neighbour, unless there is one or none is needed.
  void watch(int rank);
  /// Takes such a link that the other side has opened.
  void add(int rank, ConnectionPtr link);
  /// Resets the links to a lost rank, so that it does not take their end for this process's exit.
  void forget(int rank);

  [[nodiscard]] bool dialing() const noexcept { return !dials_.empty(); }
  /// Whether `rank` ran on this machine and has exited.
  [[nodiscard]] bool has_exited_here(int rank) const;

 private:
  [[nodiscard]] const PeerInfo& peer_info(int rank) const {
    return peer_table_.peers[static_cast<std::size_t>(rank)];
  }

  core::Reactor& reactor_;
  const PeerTable& peer_table_;
  int rank_;
  Secret secret_;
  core::Duration liveness_;
  Handlers handlers_;
  std::map<int, Connector> dials_;
  std::multimap<int, ConnectionPtr> links_;
};

}  // namespace tutti::control
