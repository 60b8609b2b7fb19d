#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "control/rendezvous/rendezvous_server.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "os/blocking_pool.hpp"

namespace tutti::control {

/// Connects a rank to its store, and hosts the store if the LaunchConfig says so. Each round
/// resolves the store, dials each endpoint found, and pauses. For the control thread.
class StoreConnector : public std::enable_shared_from_this<StoreConnector> {
 public:
  struct Handlers {
    /// A round has failed. Another follows.
    std::function<void(const std::string&)> on_problem;
    std::function<void(const core::ErrorInfo&)> on_failure;
    std::function<void(ConnectionPtr)> on_link;
    /// A newer store has been advertised since the link was opened, and is dialed next.
    std::function<void()> on_stale;
  };

  StoreConnector(std::shared_ptr<core::Reactor> reactor,
                 std::shared_ptr<os::BlockingPool> blocking_pool, const LaunchConfig& config,
                 Handlers handlers);

  void start() { search(); }
  /// Starts another round, after the link has failed.
  void retry();
  /// Dials the same store at another address.
  void go_to(const os::Endpoint& endpoint);
  /// No handler runs after this. A store that it hosts stays.
  void stop();
  void close_store(const core::ErrorInfo& cause);
  /// The configured secret, or else the one in the store's advertisement.
  [[nodiscard]] const Secret& secret() const {
    return config_.secret ? config_.secret : found_.secret;
  }
  /// Set if this rank was to host the store, and has connected to whatever holds the port instead.
  [[nodiscard]] const core::MaybeError& hosting_fault() const noexcept { return found_.fault; }

 private:
  enum class Phase : std::uint8_t { pausing, dialing, linked, stopped };

  void on_timer();
  void search();
  void on_found(StoreResolver::Result result);
  void dial_next();
  void on_dialed(const DialResult& result);
  void note_problem(const std::string& problem);
  void look_again_later();
  void wake_in(core::Duration length);

  std::shared_ptr<core::Reactor> reactor_;
  std::shared_ptr<os::BlockingPool> blocking_pool_;
  LaunchConfig config_;
  Handlers handlers_;
  std::shared_ptr<StoreResolver> resolver_;
  bool searching_ = false;
  std::optional<RendezvousServer> store_;

  Phase phase_ = Phase::pausing;
  StoreResolver::Result found_;
  std::size_t dialed_ = 0;
  std::string problems_;
  unsigned rounds_ = 0;
  std::size_t timeouts_ = 0;
  std::minstd_rand jitter_;
  std::optional<Connector> dial_;
  std::unique_ptr<core::Timer> timer_;
  core::TimePoint due_ = core::never;
};

}  // namespace tutti::control
