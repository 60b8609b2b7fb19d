#pragma once

#include <map>
#include <optional>

#include "control/connection/listener.hpp"
#include "control/launch/store_locator.hpp"
#include "control/rendezvous/local_discovery_server.hpp"
#include "control/rendezvous/rendezvous_state.hpp"

namespace tutti::control {

/// The store, at which the ranks of a job find each other. It owns the sockets and the timer, and
/// leaves all decisions to a RendezvousState. For one thread.
class RendezvousServer final : private RendezvousState::Host {
 public:
  /// The longest frame from a client that is in no job.
  static constexpr std::size_t max_request = 8192;

  RendezvousServer(core::Reactor& reactor, StoreSocket socket, Secret secret);
  RendezvousServer(const RendezvousServer&) = delete;
  RendezvousServer& operator=(const RendezvousServer&) = delete;
  /// Tells the clients that it is closing, so that those that wait look for another store.
  ~RendezvousServer();

  // As in RendezvousState.
  void close_with(const core::ErrorInfo& cause) { state_.close_with(cause); }
  void close_when_idle(const core::ErrorInfo& cause) { state_.close_when_idle(cause); }
  [[nodiscard]] std::uint64_t last_job() const noexcept { return state_.last_job(); }

 private:
  using ClientId = RendezvousState::ClientId;

  void send(ClientId id, Frame frame) override { connections_.at(id)->send(frame); }
  [[nodiscard]] bool is_flushed(ClientId id) const override {
    return connections_.at(id)->flushed();
  }
  void disconnect(ClientId id) override { connections_.erase(id); }
  void lift_frame_limit(ClientId id) override { read_from(id, FramedConnection::max_frame); }
  void rebind(const os::Endpoint& address) override;
  void schedule_report() override;
  [[nodiscard]] std::string describe_refusals() const override;
  [[nodiscard]] std::string describe_process() const override;
  [[nodiscard]] os::Machine machine() const override;
  [[nodiscard]] std::size_t descriptor_limit() const override;
  std::uint64_t new_job_id() override;

  void listen(os::UniqueFd socket);
  void add_client(ConnectionPtr connection);
  void read_from(ClientId id, std::size_t frame_limit);

  core::Reactor& reactor_;
  std::uint64_t token_;
  Secret secret_;
  RendezvousState state_;
  LocalDiscoveryServer discovery_;
  std::optional<Listener> listener_;
  std::unique_ptr<core::Timer> report_timer_;
  bool report_scheduled_ = false;
  std::map<ClientId, ConnectionPtr> connections_;
  ClientId next_id_ = 0;
};

}  // namespace tutti::control
