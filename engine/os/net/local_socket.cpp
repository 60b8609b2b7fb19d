#include "os/net/local_socket.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <sstream>
#include <string>

#include "os/files.hpp"
#include "os/net/native_address.hpp"
#include "os/net/socket.hpp"
#include "os/random.hpp"

namespace tutti::os {
namespace {

/// A message with room for exactly one descriptor. The kernel closes any more that come.
struct FdMessage {
  FdMessage(const std::byte* data, std::size_t size) : bytes{const_cast<std::byte*>(data), size} {
    message.msg_iov = &bytes;
    message.msg_iovlen = 1;
    message.msg_control = room.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
  [[nodiscard]] cmsghdr* header() const { return CMSG_FIRSTHDR(&message); }

  iovec bytes;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{};
};

UniqueFd open_datagram_socket() {
  return UniqueFd::from(
      [] { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

}  // namespace

Peer local_peer(int socket) {
  ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1), .gid = 0};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return {peer.pid, peer.uid == ::geteuid()};
}

std::vector<Endpoint> list_local_listeners() {
  constexpr std::string_view accepts = " 00010000 ";
  std::vector<Endpoint> found;
  std::istringstream table(read_system_file("/proc/thread-self/net/unix"));
  for (std::string line; std::getline(table, line);) {
    const std::size_t name = line.find(local_prefix);
    if (name == std::string::npos || line.find(accepts) == std::string::npos) continue;
    found.push_back(Endpoint::local(std::strtoull(&line[name + local_prefix.size()], nullptr, 10)));
  }
  return found;
}

std::ptrdiff_t write_with(const UniqueFd& socket, std::span<const std::byte> bytes,
                          const UniqueFd& attached) {
  FdMessage message(bytes.data(), bytes.size());
  cmsghdr* const header = message.header();
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = attached.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  return write_outcome(::sendmsg(socket.get(), &message.message, MSG_NOSIGNAL));
}

std::ptrdiff_t read_with(const UniqueFd& socket, std::span<std::byte> into, UniqueFd& attached) {
  std::ptrdiff_t moved = 0;
  const auto receive = [&] {
    FdMessage message(into.data(), into.size());
    moved = read_outcome(::recvmsg(socket.get(), &message.message, MSG_CMSG_CLOEXEC));
    int number = -1;
    if (cmsghdr* header = moved > 0 ? message.header() : nullptr;
        header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&number, CMSG_DATA(header), sizeof number);
    }
    return number;
  };
  UniqueFd received = UniqueFd::from(std::cref(receive));  // By reference, so as not to allocate.
  if (received) attached = std::move(received);
  return moved;
}

UniqueFd open_doorbell() {
  NativeAddress address(Endpoint::local(random_id()));
  UniqueFd socket = open_datagram_socket();
  if (!socket || ::bind(socket.get(), address.get(), address.size) != 0) return {};
  return socket;
}

void ring_doorbell(const UniqueFd& own, std::uint64_t name) {
  NativeAddress address(Endpoint::local(name));
  const auto is_blocked = [&](const UniqueFd& from) {
    return ::sendto(from.get(), "", 1, MSG_NOSIGNAL, address.get(), address.size) < 0 &&
           errno == EAGAIN;
  };
  // Datagrams count against their sender until they are read, so stopped peers can block a socket.
  // If a new one is blocked too, that doorbell's queue is full, and it is readable already.
  if (is_blocked(own)) is_blocked(open_datagram_socket());
}

void silence_doorbell(const UniqueFd& doorbell) {
  constexpr int max_reads = 1024;  // So that a flood cannot hold the caller.
  for (int i = 0; i < max_reads && ::recv(doorbell.get(), nullptr, 0, 0) >= 0; ++i) {
  }
}

}  // namespace tutti::os
