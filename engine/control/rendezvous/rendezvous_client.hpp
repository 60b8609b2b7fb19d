#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "control/connection/frame_reader.hpp"
#include "control/rendezvous/store_connector.hpp"

namespace tutti::control {

/// One rank's side of the rendezvous. It keeps trying until it is destroyed: the caller sets the
/// deadline. It then stays connected, to hear of possible replacements. For the control thread.
class RendezvousClient {
 public:
  struct Handlers {
    /// The error to report if the rendezvous timed out now.
    std::function<void(const core::ErrorInfo&)> on_waiting;
    std::function<void(const core::ErrorInfo&)> on_failure;
    /// Comes with the socket that listens at this rank's endpoint. A replacement gets a different
    /// rank than it asked for, and a history.
    std::function<void(const PeerTable&, int rank, const std::vector<GossipMessage>& history,
                       os::UniqueFd)>
        on_peer_table;
    std::function<void(const std::vector<PeerInfo>&)> on_candidates;
  };

  RendezvousClient(std::shared_ptr<core::Reactor> reactor,
                   std::shared_ptr<os::BlockingPool> blocking_pool, LaunchConfig config,
                   PeerInfo peer_info, Handlers handlers);

  void start();
  /// With a cause, the rendezvous fails for all ranks. Without, the others keep waiting.
  void leave(const core::MaybeError& cause);
  /// Asks the store to send these to the replacements, which are the last ranks of the peer table.
  void admit(const PeerTable& peer_table, const std::vector<GossipMessage>& history);
  [[nodiscard]] const Secret& secret() const { return connector_.secret(); }
  /// Tells the store that this rank is no longer in the job.
  void hang_up();

 private:
  /// The whole rendezvous, and what follows it.
  core::Task run();
  /// Registers at a store, and returns its answer. That is of the type `fail`, or has the peer
  /// table, or else the rank must connect again.
  core::TaskOf<StoreMessage> register_rank();
  core::TaskOf<StoreMessage> announce_as_rival();
  core::TaskOf<StoreMessage> await_answer();
  /// Returns nothing if the rank that the store has named does not send the peer table.
  core::TaskOf<std::optional<StoreMessage>> fetch_peer_table(const StoreMessage& redirect);
  core::Task follow_candidates();
  core::Task watch_for_newer_store();

  core::MaybeError open_listener();
  void on_problem(const std::string& problem);
  void report_absent(const StoreMessage& message);
  [[nodiscard]] StoreMessage answer_of_lost_store(bool has_hung_up, bool was_redirected) const;
  void send(const StoreMessage& message);

  LaunchConfig config_;
  PeerInfo own_info_;
  Handlers handlers_;
  StoreConnector connector_;
  core::MaybeError absence_report_;
  os::UniqueFd listener_;
  std::vector<PeerInfo> early_candidates_;  ///< Those that came before the peer table.
  bool is_stale_ = false;  ///< A newer store than the connected one has been advertised.

  TaskRunner runner_;
  TaskRunner stale_check_;
  std::unique_ptr<FrameReader> store_;  ///< The link to the store, while there is one.
};

}  // namespace tutti::control
