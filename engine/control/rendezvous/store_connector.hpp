#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "control/rendezvous/rendezvous_server.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "os/blocking_pool.hpp"

namespace tutti::control {

/// Gets a rank a link to its store, and hosts that if the launch configuration says so. It goes in
/// rounds: a search, a dial to each place found, and a pause. For the control thread.
class StoreConnector : public std::enable_shared_from_this<StoreConnector> {
 public:
  struct Handlers {
    /// A round has been in vain.
    std::function<void(const std::string&)> on_problem;
    std::function<void(const core::ErrorInfo&)> on_failure;
    std::function<void(ConnectionPtr)> on_link;
    /// Another store has been posted since the link was opened, and it goes there.
    std::function<void()> on_stale;
  };

  StoreConnector(std::shared_ptr<core::Reactor> reactor,
                 std::shared_ptr<os::BlockingPool> blocking_pool, const LaunchConfig& place,
                 Handlers handlers);

  void start() { search(); }
  /// The link has come to nothing.
  void retry();
  /// The same store, by another address.
  void go_to(const os::Endpoint& endpoint);
  /// No handler runs after this. A store that it hosts stays.
  void stop();
  void close_store(const core::ErrorInfo& cause);
  /// The launch configuration's, or else the one that was posted with the store that it has found.
  [[nodiscard]] const Secret& secret() const {
    return place_.secret ? place_.secret : found_.secret;
  }
  /// Set if the link is to what listens where this rank was to host the store.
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
  LaunchConfig place_;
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
