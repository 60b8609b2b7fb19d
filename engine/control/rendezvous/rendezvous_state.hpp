#pragma once

#include <map>
#include <optional>
#include <string>

#include "control/protocol/peer_table.hpp"

namespace tutti::control {

/// The store's logic, with no I/O and no clock of its own. It collects the ranks' PeerInfos until
/// all have registered, and then gives each rank the peer table. A registration ends with its
/// connection, so nothing is left over from an earlier attempt.
///
/// Ranks stay connected afterwards, though they do not depend on it. So the store knows which jobs
/// are running, and shows them the waiting processes, which they may admit as replacements.
class RendezvousState {
 public:
  using ClientId = std::uint64_t;

  /// The store sends the peer table to this many ranks, and each rank forwards it to as many more.
  static constexpr int fan_out = 32;

  /// All that the store needs from the system. None of these may call back before it returns.
  class Host {
   public:
    virtual void send(ClientId id, Frame frame) = 0;
    /// Whether the kernel has taken all that was sent to the client.
    [[nodiscard]] virtual bool is_flushed(ClientId id) const = 0;
    virtual void disconnect(ClientId id) = 0;
    /// The client is now a rank of a job, so it may send whole peer tables.
    virtual void lift_frame_limit(ClientId id) = 0;
    /// Listens on `address` alone from now on.
    virtual void rebind(const os::Endpoint& address) = 0;
    /// Asks for one call of `report` soon.
    virtual void schedule_report() = 0;
    /// Why some processes could not connect, each reason starting with "; ". Usually empty.
    [[nodiscard]] virtual std::string describe_refusals() const = 0;
    /// Names this process as rank 0, for error messages.
    [[nodiscard]] virtual std::string describe_process() const = 0;
    [[nodiscard]] virtual os::Machine machine() const = 0;
    [[nodiscard]] virtual std::size_t descriptor_limit() const = 0;
    virtual std::uint64_t new_job_id() = 0;

   protected:
    ~Host() = default;
  };

  /// The store listens on `address`. The other two are as in StoreSocket.
  RendezvousState(Host& host, const os::Endpoint& address, bool may_rebind,
                  std::optional<std::uint64_t> hosts_launch)
      : host_(host), address_(address), may_rebind_(may_rebind), hosts_launch_(hosts_launch) {}

  /// `local_address` is the store's end of the client's connection.
  void add_client(ClientId id, const os::Endpoint& local_address);
  void on_frame(ClientId id, Frame frame, core::TimePoint now);
  void on_disconnected(ClientId id);
  /// Tells waiting clients which ranks are absent, and running jobs who could be a replacement.
  void report();

  /// Fails the rendezvous in progress and all later ones.
  void close_with(const core::ErrorInfo& cause);
  /// The same, once no job is running.
  void close_when_idle(const core::ErrorInfo& cause);
  /// The id of the last job to complete its rendezvous, running or not; or 0.
  [[nodiscard]] std::uint64_t last_job() const noexcept { return last_job_; }

 private:
  enum class Phase : std::uint8_t { open, closing_when_idle, closed };
  struct Client {
    os::Endpoint local_address;
    std::optional<PeerInfo> peer_info{};  ///< Set while it waits for a peer table.
    std::uint64_t job = 0;                ///< Set once it is a rank of a job.
    int rank = 0;
    core::TimePoint probed_at{};
  };
  struct RunningJob {
    PeerTable peer_table;
    std::uint64_t number = 0;      ///< Later jobs have greater numbers.
    std::map<int, int> holders{};  ///< From launch rank to the connected world rank that has it.
    int clients = 0;
    Bytes last_candidates{};
  };

  void register_rank(ClientId id, const PeerInfo& peer_info, core::TimePoint now);
  /// Fails if the registration conflicts with another, or the job is too large for this process.
  [[nodiscard]] core::MaybeError check(const PeerInfo& peer_info) const;
  /// Fails if the launchers' job ids show that the process belongs to another job.
  [[nodiscard]] core::MaybeError check_launch(const PeerInfo& peer_info) const;
  void answer_rival(ClientId id, const PeerInfo& peer_info);
  void answer_look_up(ClientId id);
  /// Asks each running rank that has the same launch rank whether it is alive.
  void probe_holder(const PeerInfo& peer_info, core::TimePoint now);
  /// The holder is alive, so those that wait to replace it are refused.
  void refuse_claims(const Client& holder, core::TimePoint now);
  /// Returns true if the client was told to reconnect at `outer_address_`.
  bool relocate(ClientId id, Client& client);
  void complete();
  void rebind_to_one_address();
  void admit(const StoreMessage& message);
  void assign_rank(ClientId id, std::uint64_t job, int rank);
  void remove_client(ClientId id);
  void fail(const core::ErrorInfo& cause);
  void send_candidates(std::uint64_t job, RunningJob& running);
  [[nodiscard]] static bool is_member(const RunningJob& running, const PeerInfo& peer_info);
  /// Whether some job is running here, and the process is in none.
  [[nodiscard]] bool may_replace(const PeerInfo& peer_info) const;

  Host& host_;
  os::Endpoint address_;
  bool may_rebind_;
  std::optional<std::uint64_t> hosts_launch_;
  /// If bound to the wildcard address: the first non-loopback address that a rank has dialed.
  std::optional<os::Endpoint> outer_address_;
  std::map<ClientId, Client> clients_;
  std::map<int, PeerInfo> registered_;  ///< The waiting processes, by rank.
  std::map<std::uint64_t, RunningJob> jobs_;
  std::uint64_t next_job_number_ = 0;
  std::uint64_t last_job_ = 0;
  Phase phase_ = Phase::open;
  core::ErrorInfo close_cause_{};
};

}  // namespace tutti::control
