#pragma once

// How `tutti status` finds the user's own jobs on its machine, and gets their secrets.

#include <memory>
#include <vector>

#include "control/launch/secret.hpp"
#include "core/util/reactor.hpp"
#include "os/net/endpoint.hpp"
#include "os/unique_fd.hpp"

namespace tutti::control {

struct StoreCredentials {
  os::Endpoint store;  ///< Where it listens, which may be a wildcard.
  Secret secret;
  int pid = 0;  ///< Of the store's host.
};

/// Hands out a store's address and secret. It answers only processes of the same user that this one
/// can see, which could read its memory anyway. The answer has the same format in every release, so
/// that `tutti status` of another release reaches the store, which reports the mismatch.
class LocalDiscoveryServer {
 public:
  LocalDiscoveryServer(core::Reactor& reactor, StoreCredentials credentials);

  void move_to(const os::Endpoint& store) { credentials_.store = store; }

 private:
  void serve();

  StoreCredentials credentials_;
  os::UniqueFd socket_;
  std::unique_ptr<core::FdWatcher> watcher_;
};

/// Asks all of this user's discovery servers. It blocks for up to a second on each.
std::vector<StoreCredentials> collect_credentials();

}  // namespace tutti::control
