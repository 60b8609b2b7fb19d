#include "control/kiosk.hpp"

#include <unistd.h>

#include <cerrno>

#include "core/hash.hpp"
#include "os/local_socket.hpp"
#include "os/random.hpp"
#include "os/socket.hpp"

namespace tutti::control {
namespace {

constexpr std::uint64_t upper_half = ~std::uint64_t{UINT32_MAX};

/// The upper half of the name of each of this user's kiosks.
std::uint64_t kiosk_mark() { return core::mix(core::hash_of("kiosk"), ::geteuid()) & upper_half; }

bool is_trusted(const os::Peer& peer) { return peer.is_same_user && peer.pid != 0; }

}  // namespace

Kiosk::Kiosk(core::Reactor& reactor, Invitation invitation)
    : invitation_(std::move(invitation)),
      socket_(os::listen_on(os::Endpoint::local(kiosk_mark() | (os::random_id() & ~upper_half)))) {
  if (!socket_) return;
  watch_ = reactor.make_watch(socket_.get(), [this] { serve(); });
  watch_->await(true, false);
}

// Out of descriptors, it closes for good, or it would spin.
void Kiosk::serve() {
  if (const os::Descriptor caller = os::accept_from(socket_)) {
    Writer writer;
    std::string secret = invitation_.secret.reveal();
    writer(invitation_.store, secret);
    if (is_trusted(os::local_peer(caller.get()))) os::write_some(caller, writer.bytes);
  } else if (errno != EAGAIN) {
    return;
  }
  watch_->await(true, false);
}

std::vector<Invitation> collect_invitations() {
  std::vector<Invitation> found;
  for (const os::Endpoint& kiosk : os::list_local_listeners()) {
    if ((kiosk.name() & upper_half) != kiosk_mark()) continue;
    const os::Descriptor socket = os::connect_to(kiosk);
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
