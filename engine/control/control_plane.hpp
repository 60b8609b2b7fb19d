#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "control/admission.hpp"
#include "control/consensus/control_protocol.hpp"
#include "control/data_link_connector.hpp"
#include "control/exit_watcher.hpp"
#include "control/gossip_links.hpp"
#include "control/peer_messenger.hpp"
#include "control/rendezvous/rendezvous_client.hpp"
#include "core/util/fence.hpp"

namespace tutti::control {

/// One rank's control plane in one job: it runs the rendezvous and the ControlProtocol, and opens
/// all links. It runs on the control thread, and its public members are safe from any thread.
class ControlPlane : public std::enable_shared_from_this<ControlPlane>,
                     private ControlProtocol::Host {
 public:
  /// Called in order, on the event thread. They may be slow: the control thread never waits.
  class Events {
   public:
    /// The error to report if the rendezvous timed out now.
    virtual void on_waiting(const core::ErrorInfo& cause) = 0;
    virtual void on_rendezvous_failed(const core::ErrorInfo& cause) = 0;
    /// Before the first peer table: a key for NCCL's sockets, as text.
    virtual void on_nccl_key(const std::string& key) = 0;
    /// Called again whenever the table grows. `admitted_by` is the Paxos instance that admitted
    /// this rank as a replacement, or 0.
    virtual void on_peer_table(const PeerTable& peer_table, int rank,
                               std::uint64_t admitted_by) = 0;
    /// The control links are open.
    virtual void on_connected() = 0;
    virtual void on_notice(const GossipMessage& notice) = 0;
    virtual void on_half_window_elapsed(const ViewChange& change) = 0;
    /// Only on a rank with a GPU. It is void once the peer table grows.
    virtual void on_lease(const Lease& lease) = 0;
    virtual void on_heartbeat(core::Duration interval) = 0;
    /// The candidates for replacement: processes that wait at the store and are not in the job.
    virtual void on_candidates(const std::vector<PeerInfo>& peers) = 0;
    virtual void on_peer_message(int rank, Frame message) = 0;
    virtual void on_peer_messages_lost(int rank) = 0;
    virtual void on_data_link(int rank, DataLink link) = 0;
    virtual void on_data_link_failed(int rank, const LinkProblem& problem) = 0;
    virtual void on_closed() = 0;

   protected:
    ~Events() = default;
  };

  /// The first reactor is the control thread's, and the events come on the second.
  ControlPlane(std::shared_ptr<core::Reactor> reactor, std::shared_ptr<core::Reactor> event_reactor,
               std::weak_ptr<Events> events);
  virtual ~ControlPlane() = default;

  void rendezvous(std::shared_ptr<os::BlockingPool> blocking_pool, const LaunchConfig& config,
                  const PeerInfo& peer_info);
  /// Calls `function` on the control thread, if the rank is in the job by then.
  void use_protocol(std::function<void(ControlProtocol&, core::TimePoint)> function);
  void send_to_peer(int rank, Bytes message);
  /// Whether these ranks would get all their direct messages even if this process ended now. Poll
  /// it: each call starts a check, and a later call returns the result. The result stays true
  /// for good, so ask only once the job sends nothing more.
  bool has_delivered_messages(std::vector<int> ranks);
  /// Makes sure that the pair has a data link. Either side may ask, and both get the same one.
  void open_data_link(int rank);
  /// Says goodbye, waits up to `timeout` until that is acknowledged and all links have drained, and
  /// closes everything. With a zero timeout it only drains the links, and the thread may then end.
  /// It always waits for its fences. A `cause` fails a rendezvous that is still in progress.
  void close(core::Duration timeout, const core::MaybeError& cause = {});

  /// Closes everything with no goodbye, as the death of its process would.
  void simulate_crash();

  /// As `Leases::fence`, for all failures published so far. Until the fence ends, this object holds
  /// `thread`, which must keep the control thread running.
  std::shared_ptr<core::Fence> fence(std::shared_ptr<void> thread);

 private:
  /// The parts that need the peer table. They are made together when it arrives and destroyed
  /// together by `stop`, which never runs inside one of their handlers.
  ///
  /// `links` is declared first, so that it is destroyed last: by the time that a neighbour sees a
  /// control link end, this rank's listening sockets are gone.
  struct Joined {
    Joined(ControlPlane& plane, os::UniqueFd listener, core::TimePoint now);

    GossipLinks links;
    ControlProtocol protocol;
    ExitWatcher exit_watcher;
    PeerMessenger messenger;
    DataLinkConnector data_links;
    Admission admission;
  };

  void dial(int rank) override { joined_->links.dial(rank); }
  void cancel_dial(int rank) override { joined_->links.cancel_dial(rank); }
  [[nodiscard]] std::string describe_way(int rank) const override {
    return joined_->links.describe_way(rank);
  }
  void send(LinkId link, Frame frame) override { joined_->links.send(link, frame); }
  void close(LinkId link) override { joined_->links.close(link); }
  void deliver(const GossipMessage& notice) override;
  void half_window_elapsed(const ViewChange& change) override;
  [[nodiscard]] std::string shortage() const override;
  [[nodiscard]] bool is_settled() const override;
  void renew(const Lease& lease) override { emit(&Events::on_lease, lease); }

  template <class Function>
  void post(Function function) {
    reactor_->post([self = shared_from_this(), function = std::move(function)] { function(); });
  }
  template <class Function, class... Arguments>
  void emit(Function function, Arguments... arguments) {
    event_reactor_->post([weak = events_, function, ... arguments = std::move(arguments)] {
      if (const auto events = weak.lock()) std::invoke(function, *events, arguments...);
    });
  }

  void join(const PeerTable& peer_table, const std::vector<GossipMessage>& history,
            os::UniqueFd listener);
  GossipLinks::Handlers link_handlers();
  ExitWatcher::Handlers exit_handlers();
  PeerMessenger::Handlers message_handlers();
  DataLinkConnector::Handlers data_link_handlers();
  void on_accepted(const Hello& hello, ConnectionPtr link);
  void admit_newcomers(const GossipMessage& notice);
  void reconsider_links();
  [[nodiscard]] core::Duration heartbeat() const;
  void tick();
  void on_heartbeat(const Membership& membership);
  void stop_once_drained();
  void stop();

  std::shared_ptr<core::Reactor> reactor_;
  std::shared_ptr<core::Reactor> event_reactor_;
  std::weak_ptr<Events> events_;
  PeerInfo own_info_;
  PeerTable peer_table_;
  Secret secret_;
  std::optional<RendezvousClient> rendezvous_;
  os::UniqueFd local_socket_;  ///< Until the DataLinkConnector takes it.
  std::unique_ptr<core::Timer> timer_;
  std::unique_ptr<Joined> joined_;
  std::uint64_t heartbeats_ = 0;
  bool reported_connected_ = false;
  core::TimePoint close_deadline_ = core::never;
  /// Set from `rendezvous` to `stop`, so that the members above die on the control thread.
  std::shared_ptr<ControlPlane> self_;

  std::atomic<bool> messages_delivered_ = false;
  int unapplied_failures_ = 0;          ///< Failures whose event handler has not returned yet.
  std::atomic<int> fences_posted_ = 0;  ///< Posted to the control thread, and not yet begun.
  std::shared_ptr<void> thread_;
};

}  // namespace tutti::control
