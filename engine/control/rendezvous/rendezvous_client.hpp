#pragma once

#include <functional>
#include <memory>
#include <optional>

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
  [[nodiscard]] const Secret& secret() const { return connector_->secret(); }
  /// Tells the store that this rank is no longer in the job.
  void hang_up() { connection_.reset(); }

 private:
  enum class Phase : std::uint8_t {
    registering,
    redirected,  ///< The store has named the rank that will send the peer table.
    complete,
  };

  void on_problem(const std::string& problem);
  void register_rank(ConnectionPtr connection);
  core::MaybeError open_listener();
  void announce_as_rival();
  void on_frame(Frame frame);
  void on_store_lost();
  void report_absent(const StoreMessage& message);
  void fetch_peer_table(const StoreMessage& redirect);
  void ask_store_for_peer_table();
  void on_peer_table_received(const StoreMessage& message);
  void retry(const std::string& problem);
  void fail(const core::ErrorInfo& cause);

  std::shared_ptr<core::Reactor> reactor_;
  LaunchConfig config_;
  PeerInfo own_info_;
  Handlers handlers_;
  std::shared_ptr<StoreConnector> connector_;
  core::MaybeError absence_report_;
  ConnectionPtr connection_;
  os::UniqueFd listener_;
  Phase phase_ = Phase::registering;

  // While the peer table is on its way from another rank.
  std::optional<Connector> source_dial_;
  ConnectionPtr source_;
  std::unique_ptr<core::Timer> source_timer_;
  std::vector<PeerInfo> early_candidates_;
};

}  // namespace tutti::control
