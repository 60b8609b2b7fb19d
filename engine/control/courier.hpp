#pragma once

#include <functional>
#include <map>
#include <vector>

#include "control/handshake.hpp"

namespace tutti::control {

/// Carries letters straight between two ranks, in order, over links that it opens on demand. No
/// third rank is on the way, so silence is the addressee's own. For one thread.
class Courier {
 public:
  /// Stands for a process outside the job. It writes first, and gets a negative number as its rank.
  static constexpr int outsider = -1;

  struct Handlers {
    std::function<void(int rank, Frame)> on_letter;
    /// Letters may have been lost. `vacant` is as in a DialResult.
    std::function<void(int rank, bool vacant)> on_failure;
  };

  /// The roster must outlive it.
  Courier(core::Reactor& reactor, const Roster& roster, int rank, Secret secret, Handlers handlers)
      : reactor_(reactor),
        roster_(roster),
        rank_(rank),
        secret_(std::move(secret)),
        handlers_(std::move(handlers)) {}

  void send(int rank, Bytes letter);
  /// Takes a link that the other side has opened.
  void add(int rank, ConnectionPtr link);
  /// As `Connection::drain`, for all letters to that rank.
  bool drain(int rank);
  void forget(int rank) { peers_.erase(rank); }

 private:
  struct Peer {
    std::vector<ConnectionPtr> links;  ///< Letters leave by the first. Both sides may have dialed.
    std::optional<Dial> dial;
    std::vector<Bytes> queued;
  };

  void on_dialed(int rank, const DialResult& result);

  core::Reactor& reactor_;
  const Roster& roster_;
  int rank_;
  Secret secret_;
  Handlers handlers_;
  std::map<int, Peer> peers_;
  int last_outsider_ = outsider;
};

}  // namespace tutti::control
