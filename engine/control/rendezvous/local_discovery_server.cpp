#include "control/rendezvous/local_discovery_server.hpp"

#include <unistd.h>

#include <cerrno>

#include "core/util/hash.hpp"
#include "os/net/local_socket.hpp"
#include "os/net/socket.hpp"
#include "os/random.hpp"

namespace tutti::control {
namespace {

constexpr std::uint64_t upper_half = ~std::uint64_t{UINT32_MAX};

/// The upper half of the name of each of this user's discovery servers.
std::uint64_t discovery_prefix() {
  return core::mix(core::hash_of("kiosk"), ::geteuid()) & upper_half;
}

bool is_trusted(const os::Peer& peer) { return peer.is_same_user && peer.pid != 0; }

}  // namespace

LocalDiscoveryServer::LocalDiscoveryServer(core::Reactor& reactor, StoreCredentials credentials)
    : credentials_(std::move(credentials)),
      socket_(os::listen_on(
          os::Endpoint::local(discovery_prefix() | (os::random_id() & ~upper_half)))) {
  if (!socket_) return;
  watcher_ = reactor.make_fd_watcher(socket_.get(), [this] { serve(); });
  watcher_->await(true, false);
}

// If it runs out of descriptors it stops serving for good, since it would otherwise spin.
void LocalDiscoveryServer::serve() {
  if (const os::UniqueFd caller = os::accept_from(socket_)) {
    Writer writer;
    std::string secret = credentials_.secret.reveal();
    writer(credentials_.store, secret);
    if (is_trusted(os::local_peer(caller.get()))) os::write_some(caller, writer.bytes);
  } else if (errno != EAGAIN) {
    return;
  }
  watcher_->await(true, false);
}

std::vector<StoreCredentials> collect_credentials() {
  std::vector<StoreCredentials> found;
  for (const os::Endpoint& discovery : os::list_local_listeners()) {
    if ((discovery.name() & upper_half) != discovery_prefix()) continue;
    const os::UniqueFd socket = os::connect_to(discovery);
    const os::Peer host = os::local_peer(socket.get());
    if (!is_trusted(host) ||
        !os::wait_until_ready(socket, true, core::Clock::now() + std::chrono::seconds(1))) {
      continue;
    }
    Bytes answer(2 * Secret::longest);
    answer.resize(static_cast<std::size_t>(std::max(os::read_some(socket, answer), {})));
    Reader reader(answer);
    os::Endpoint store;
    std::string secret;
    reader(store, secret);
    if (reader.good()) found.push_back({store, Secret(secret), host.pid});
  }
  return found;
}

}  // namespace tutti::control
