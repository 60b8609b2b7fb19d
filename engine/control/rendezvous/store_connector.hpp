#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>

#include "control/connection/dial.hpp"
#include "control/rendezvous/rendezvous_server.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "os/blocking_pool.hpp"

namespace tutti::control {

/// Connects a rank to its store, and hosts the store if the LaunchConfig says so. Only one of its
/// tasks may be in progress. For the control thread.
class StoreConnector {
 public:
  /// Exactly one of the two is set.
  struct Result {
    ConnectionPtr connection{};
    core::MaybeError fault{};
  };

  /// `on_problem` hears why each round has failed.
  StoreConnector(
      std::shared_ptr<core::Reactor> reactor, std::shared_ptr<os::BlockingPool> blocking_pool,
      const LaunchConfig& config,
      std::function<void(const std::string&)> on_problem = [](const std::string&) {});

  /// Tries in rounds until it is connected or trying again cannot help. Each round resolves the
  /// store and dials each endpoint found.
  core::TaskOf<Result> connect(TaskRunner& runner);
  /// Makes the next `connect` begin with this address of the same store.
  void go_to(const os::Endpoint& endpoint);
  /// Whether the store that it has connected to may be left over from an earlier job.
  [[nodiscard]] bool may_be_stale() const { return config_.locator.may_be_stale() && !store_; }
  /// Waits until another store has been advertised. The next `connect` begins with that one.
  core::Task wait_for_newer_store(TaskRunner& runner);

  void close_store(const core::ErrorInfo& cause);
  /// The configured secret, or else the one in the store's advertisement.
  [[nodiscard]] const Secret& secret() const {
    return config_.secret ? config_.secret : found_.secret;
  }
  /// Set if this rank was to host the store, and has connected to whatever holds the port instead.
  [[nodiscard]] const core::MaybeError& hosting_fault() const noexcept { return found_.fault; }

 private:
  /// A call of the resolver in the blocking pool. It outlasts a task that is cancelled.
  struct Lookup {
    std::optional<StoreResolver::Result> result;
    std::function<void()> wake;
  };

  core::TaskOf<StoreResolver::Result> resolve(TaskRunner& runner);
  core::MaybeError start_lookup();
  /// Sets neither part of its result if another round may succeed.
  core::TaskOf<Result> dial_endpoints(TaskRunner& runner);
  [[nodiscard]] core::MaybeError fault_in(const DialResult& result) const;
  core::Duration next_pause();

  std::shared_ptr<core::Reactor> reactor_;
  std::shared_ptr<os::BlockingPool> blocking_pool_;
  LaunchConfig config_;
  std::function<void(const std::string&)> on_problem_;
  std::shared_ptr<StoreResolver> resolver_;
  std::shared_ptr<Lookup> lookup_;
  std::optional<RendezvousServer> store_;

  StoreResolver::Result found_;
  bool is_resolved_ = false;  ///< The next round takes `found_` as it is.
  unsigned rounds_ = 0;
  std::size_t timeouts_ = 0;
  std::minstd_rand jitter_;
};

}  // namespace tutti::control
