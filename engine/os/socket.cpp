#include "os/socket.hpp"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/text.hpp"

namespace tutti::os {
namespace {

/// An endpoint as the socket calls take it.
class Native {
 public:
  Native() = default;
  explicit Native(const Endpoint& endpoint) {
    if (endpoint.v6) {
      sockaddr_in6 address{};
      address.sin6_family = AF_INET6;
      address.sin6_port = htons(endpoint.port);
      std::memcpy(&address.sin6_addr, endpoint.address.data(), sizeof address.sin6_addr);
      assign(&address, sizeof address);
    } else {
      sockaddr_in address{};
      address.sin_family = AF_INET;
      address.sin_port = htons(endpoint.port);
      std::memcpy(&address.sin_addr, endpoint.address.data(), sizeof address.sin_addr);
      assign(&address, sizeof address);
    }
  }

  void assign(const void* address, socklen_t length) {
    std::memcpy(&storage_, address, length);
    size = length;
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }

  [[nodiscard]] Endpoint endpoint() const {
    Endpoint result{.v6 = storage_.ss_family == AF_INET6};
    if (result.v6) {
      sockaddr_in6 address{};
      std::memcpy(&address, &storage_, sizeof address);
      std::memcpy(result.address.data(), &address.sin6_addr, sizeof address.sin6_addr);
      result.port = ntohs(address.sin6_port);
    } else {
      sockaddr_in address{};
      std::memcpy(&address, &storage_, sizeof address);
      std::memcpy(result.address.data(), &address.sin_addr, sizeof address.sin_addr);
      result.port = ntohs(address.sin_port);
    }
    return result;
  }

  socklen_t size = sizeof(sockaddr_storage);

 private:
  sockaddr_storage storage_{};
};

void enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

Descriptor open_socket(const Endpoint& endpoint) {
  Descriptor socket = Descriptor::from([&] {
    return ::socket(endpoint.v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
                    0);
  });
  if (socket) {
    enable(socket, IPPROTO_TCP, TCP_NODELAY);  // Accepted sockets inherit it.
    enable(socket, SOL_SOCKET, SO_REUSEADDR);
  }
  return socket;
}

bool ready_or_broken(const Descriptor& socket, short events) {
  pollfd request{.fd = socket.get(), .events = events, .revents = 0};
  return ::poll(&request, 1, 0) != 0;
}

}  // namespace

std::string Endpoint::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> digits{};
  ::inet_ntop(v6 ? AF_INET6 : AF_INET, address.data(), digits.data(), digits.size());
  const std::string_view host = digits.data();
  return v6 ? core::text("[", host, "]:", port) : core::text(host, ":", port);
}

Resolution resolve(const std::string& host, std::uint16_t port, Lookup lookup) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = lookup == Lookup::numeric ? AI_NUMERICHOST : 0;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return {{}, ::gai_strerror(error)};
  }
  Resolution result;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Native native;
    native.assign(each->ai_addr, each->ai_addrlen);
    result.endpoints.push_back(native.endpoint().with_port(port));
  }
  ::freeaddrinfo(found);
  return result;
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Descriptor listen_on(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  Native address(endpoint);
  if (!socket || ::bind(socket.get(), address.get(), address.size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return {};
  }
  return socket;
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor::from(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Descriptor connect_to(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  Native address(endpoint);
  if (!socket ||
      (::connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)) {
    return {};
  }
  return socket;
}

Endpoint local_endpoint(const Descriptor& socket) {
  Native address;
  ::getsockname(socket.get(), address.get(), &address.size);
  return address.endpoint();
}

void tune_for_data(const Descriptor& socket) {
  Native peer;
  if (::getpeername(socket.get(), peer.get(), &peer.size) != 0 ||
      peer.endpoint().address != local_endpoint(socket).address) {
    return;
  }
  // Within a machine nothing congests, and pacing, as BBR does it, only costs time.
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

std::ptrdiff_t write_outcome(std::ptrdiff_t result) {
  if (result >= 0) return result;
  return errno == EAGAIN || errno == EINTR ? 0 : stream_ended;
}

std::ptrdiff_t read_outcome(std::ptrdiff_t result) {
  if (result != 0) return write_outcome(result);
  errno = 0;
  return stream_ended;
}

std::ptrdiff_t read_some(const Descriptor& socket, std::span<std::byte> into) {
  return read_outcome(::recv(socket.get(), into.data(), into.size(), 0));
}

std::ptrdiff_t write_some(const Descriptor& socket, std::span<const std::byte> bytes) {
  return write_outcome(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::ptrdiff_t write_some(const Descriptor& socket, std::span<const std::byte> first,
                          std::span<const std::byte> second) {
  std::array parts{iovec{const_cast<std::byte*>(first.data()), first.size()},
                   iovec{const_cast<std::byte*>(second.data()), second.size()}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return write_outcome(::sendmsg(socket.get(), &message, MSG_NOSIGNAL));
}

bool has_input(const Descriptor& socket) { return ready_or_broken(socket, POLLIN); }

bool all_acknowledged(const Descriptor& socket) {
  int queued = 0;
  if (::ioctl(socket.get(), SIOCOUTQ, &queued) != 0 || queued == 0) return true;
  return ready_or_broken(socket, 0);
}

}  // namespace tutti::os
