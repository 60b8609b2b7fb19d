#pragma once

#include <map>
#include <optional>

#include "control/connection/listener.hpp"
#include "control/launch/store_locator.hpp"
#include "control/rendezvous/local_discovery_server.hpp"

namespace tutti::control {

/// Where ranks meet: it holds their PeerInfos until all have come, and gives everyone the peer
/// table. A PeerInfo lasts only as long as its connection, so nothing is left over from an earlier
/// attempt.
///
/// The ranks stay connected, though they do not depend on it. So the store knows which jobs run,
/// and shows them the PeerInfos that wait, which they may admit as replacements.
class RendezvousServer {
 public:
  /// It sends the peer table to so many ranks, and each rank to so many more.
  static constexpr int fan_out = 32;
  /// The longest frame from a client that is in no job.
  static constexpr std::size_t max_request = 8192;

  RendezvousServer(core::Reactor& reactor, StoreSocket socket, Secret secret);
  RendezvousServer(const RendezvousServer&) = delete;
  RendezvousServer& operator=(const RendezvousServer&) = delete;
  /// Tells those who wait that it is going, so that they look for its successor.
  ~RendezvousServer();

  /// Fails the meeting in progress and all later ones.
  void close_with(const core::ErrorInfo& cause);
  /// The same, once no job runs.
  void close_when_idle(const core::ErrorInfo& cause);
  /// The id of the job that met last, running or not, or 0.
  [[nodiscard]] std::uint64_t last_job() const noexcept { return last_job_; }

 private:
  struct Client {
    ConnectionPtr connection;
    std::optional<PeerInfo> peer_info;  ///< While it waits.
    std::uint64_t job = 0;              ///< Once it is a rank of one.
    int rank = 0;
    core::TimePoint probed{};
  };
  struct Running {
    PeerTable peer_table;
    std::uint64_t number = 0;    ///< Later jobs have greater ones.
    std::map<int, int> slots{};  ///< The world rank that holds each, while it is connected.
    int clients = 0;
    Bytes offer{};  ///< The last list of PeerInfos that it was shown.
  };

  void listen(os::UniqueFd socket);
  void welcome(ConnectionPtr connection);
  void on_frame(std::uint64_t id, Frame frame);
  void on_end(std::uint64_t id);
  void enter(std::uint64_t id, const PeerInfo& peer_info);
  [[nodiscard]] core::MaybeError check(const PeerInfo& peer_info) const;
  /// Why the PeerInfo is of another job than those that meet here, if the launchers tell.
  [[nodiscard]] core::MaybeError check_launch(const PeerInfo& peer_info) const;
  void answer_rival(std::uint64_t id, const PeerInfo& peer_info);
  /// Asks whoever holds the PeerInfo's place in a job whether it is alive.
  void probe_holder(const PeerInfo& peer_info);
  void refuse_claims(const Client& holder);
  /// Says whether it has.
  bool relocate(Client& client);
  void complete();
  void withdraw_to_one_address();
  void admit(const StoreMessage& message);
  void assign_rank(std::uint64_t id, std::uint64_t job, int rank);
  void withdraw(std::uint64_t id);
  void fail(const core::ErrorInfo& cause);

  // rendezvous_server_reports.cpp
  void plan_report();
  void report();
  void make_offer(std::uint64_t job, Running& running);
  [[nodiscard]] static bool is_member(const Running& running, const PeerInfo& peer_info);
  /// Whether a job runs here, and the PeerInfo's process is in none.
  [[nodiscard]] bool may_replace(const PeerInfo& peer_info) const;

  core::Reactor& reactor_;
  os::Endpoint address_;
  std::uint64_t token_;
  bool may_withdraw_;
  std::optional<std::uint64_t> hosts_launch_;
  Secret secret_;
  LocalDiscoveryServer discovery_;
  /// By which a client has come that was not on loopback, if it listens on all addresses.
  std::optional<os::Endpoint> outer_address_;
  std::optional<Listener> listener_;
  std::unique_ptr<core::Timer> report_timer_;
  bool report_planned_ = false;
  std::map<std::uint64_t, Client> clients_;
  std::map<int, PeerInfo> peer_infos_;
  std::map<std::uint64_t, Running> jobs_;
  std::uint64_t next_id_ = 0;
  std::uint64_t last_job_ = 0;
  core::MaybeError closed_;
  core::MaybeError closed_when_idle_;
};

}  // namespace tutti::control
