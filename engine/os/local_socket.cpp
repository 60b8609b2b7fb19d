#include "os/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <string>

#include "core/text.hpp"
#include "os/socket.hpp"

namespace tutti::os {
namespace {

/// Makes a socket, and calls `bind` or `connect` on it.
Descriptor open_locally(std::uint64_t name, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length = core::text("tutti-", name).copy(&address.sun_path[1], 64);
  Descriptor socket = Descriptor::from(
      [] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  if (!socket || call(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return {};
  return socket;
}

/// A message with room for exactly one descriptor. The kernel closes any more that come.
struct Parcel {
  Parcel(const std::byte* data, std::size_t size) : bytes{const_cast<std::byte*>(data), size} {
    message.msg_iov = &bytes;
    message.msg_iovlen = 1;
    message.msg_control = room.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
  [[nodiscard]] cmsghdr* label() const { return CMSG_FIRSTHDR(&message); }

  iovec bytes;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{};
};

}  // namespace

Descriptor listen_locally(std::uint64_t name) {
  Descriptor socket = open_locally(name, ::bind);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

Descriptor connect_locally(std::uint64_t name) { return open_locally(name, ::connect); }

int peer_process(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

std::ptrdiff_t write_with(const Descriptor& socket, std::span<const std::byte> bytes,
                          const Descriptor& attached) {
  Parcel parcel(bytes.data(), bytes.size());
  cmsghdr* const label = parcel.label();
  label->cmsg_level = SOL_SOCKET;
  label->cmsg_type = SCM_RIGHTS;
  label->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = attached.get();
  std::memcpy(CMSG_DATA(label), &number, sizeof number);
  return write_outcome(::sendmsg(socket.get(), &parcel.message, MSG_NOSIGNAL));
}

std::ptrdiff_t read_with(const Descriptor& socket, std::span<std::byte> into,
                         Descriptor& attached) {
  std::ptrdiff_t moved = 0;
  Descriptor came = Descriptor::from([&] {
    Parcel parcel(into.data(), into.size());
    moved = read_outcome(::recvmsg(socket.get(), &parcel.message, MSG_CMSG_CLOEXEC));
    int number = -1;
    if (cmsghdr* label = moved > 0 ? parcel.label() : nullptr;
        label != nullptr && label->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&number, CMSG_DATA(label), sizeof number);
    }
    return number;
  });
  if (came) attached = std::move(came);
  return moved;
}

}  // namespace tutti::os
