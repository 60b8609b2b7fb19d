#include "os/net/socket.hpp"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "os/net/native_address.hpp"
#include "os/random.hpp"
#include "os/retry.hpp"

namespace tutti::os {
namespace {

void set_option(const UniqueFd& socket, int level, int option, int value) {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

UniqueFd open_socket(const NativeAddress& address) {
  UniqueFd socket = UniqueFd::from(
      [&] { return ::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket || address.family() == AF_UNIX) return socket;
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return socket;
}

UniqueFd bind_to(const Endpoint& endpoint) {
  NativeAddress address(endpoint);
  UniqueFd socket = open_socket(address);
  if (!socket || ::bind(socket.get(), address.get(), address.size) != 0) return {};
  return socket;
}

int milliseconds_until(core::TimePoint deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - core::Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

bool ready_or_broken(const UniqueFd& socket, short events, core::TimePoint deadline = {}) {
  pollfd request{.fd = socket.get(), .events = events, .revents = 0};
  return retry_interrupted([&] { return ::poll(&request, 1, milliseconds_until(deadline)); }) != 0;
}

bool empty_or_broken(const UniqueFd& socket, unsigned long queue) {
  int bytes = 0;
  return ::ioctl(socket.get(), queue, &bytes) != 0 || bytes == 0 || ready_or_broken(socket, 0);
}

}  // namespace

Resolution resolve(const std::string& host, std::uint16_t port, Lookup lookup) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = lookup == Lookup::numeric ? AI_NUMERICHOST : 0;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    return {{}, error == EAI_SYSTEM ? describe_errno(errno) : ::gai_strerror(error)};
  }
  Resolution result;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    result.endpoints.push_back(NativeAddress(*each->ai_addr).endpoint().with_port(port));
  }
  ::freeaddrinfo(found);
  return result;
}

UniqueFd listen_on(const Endpoint& endpoint) {
  UniqueFd socket =
      bind_to(endpoint == Endpoint::local(0) ? Endpoint::local(random_id()) : endpoint);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) return {};
  return socket;
}

UniqueFd listen_anywhere(std::uint16_t port) {
  UniqueFd socket = listen_on({.family = Endpoint::Family::v6, .port = port});
  return socket || errno == EADDRINUSE ? std::move(socket) : listen_on({.port = port});
}

UniqueFd accept_from(const UniqueFd& listener) {
  // Linux reports here what has gone wrong with a connection while it was in the queue.
  constexpr std::array transient{EINTR,  ECONNABORTED, EPROTO,      ENOPROTOOPT, EOPNOTSUPP,
                                 ENONET, ENETDOWN,     ENETUNREACH, EHOSTDOWN,   EHOSTUNREACH};
  UniqueFd socket = UniqueFd::from(
      [&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  if (!socket && std::ranges::count(transient, errno) != 0) errno = EAGAIN;
  return socket;
}

UniqueFd connect_to(const Endpoint& endpoint) {
  NativeAddress address(endpoint);
  UniqueFd socket = open_socket(address);
  if (!socket ||
      (::connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)) {
    return {};
  }
  return socket;
}

Endpoint local_endpoint(const UniqueFd& socket) {
  NativeAddress address;
  ::getsockname(socket.get(), address.get(), &address.size);
  return address.endpoint();
}

Endpoint usable_loopback(const Endpoint& preferred) {
  const Endpoint other = preferred.family == Endpoint::Family::v6 ? loopback : loopback_v6;
  const bool falls_back = !bind_to(preferred.with_port(0)) && bind_to(other);
  return falls_back ? other.with_port(preferred.port) : preferred;
}

bool stays_on_machine(const UniqueFd& socket) {
  NativeAddress peer;
  const Endpoint own = local_endpoint(socket);
  if (own.family == Endpoint::Family::local) return true;
  return ::getpeername(socket.get(), peer.get(), &peer.size) == 0 &&
         (peer.endpoint().is_loopback() || peer.endpoint().address == own.address);
}

void tune_for_data(const UniqueFd& socket) {
  if (!stays_on_machine(socket)) return;
  // Within a machine nothing congests, and pacing, as BBR does it, only costs time.
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
}

void keep_alive(const UniqueFd& socket, core::Duration idle) {
  constexpr int probes = 5;
  const auto seconds = [](core::Duration length) {
    return static_cast<int>(std::clamp<std::int64_t>(length / std::chrono::seconds(1), 1, 32767));
  };
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds(idle));
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds(idle / (probes - 1)));
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
}

void reset_on_close(const UniqueFd& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

std::size_t packet_size(const UniqueFd& socket) {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_MAXSEG, &bytes, &size);
  return static_cast<std::size_t>(std::min(bytes, 9000));
}

// A peer that merely does not read is healthy: its kernel answers each zero-window probe.
TcpHealth tcp_health(const UniqueFd& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return TcpHealth::good;
  if (info.tcpi_state == TCP_CLOSE) return TcpHealth::broken;
  const bool probing = info.tcpi_probes > 1 && !all_acknowledged(socket);
  return info.tcpi_retransmits != 0 || probing ? TcpHealth::retrying : TcpHealth::good;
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

std::ptrdiff_t read_some(const UniqueFd& socket, std::span<std::byte> into) {
  return read_outcome(::recv(socket.get(), into.data(), into.size(), 0));
}

std::ptrdiff_t write_some(const UniqueFd& socket, std::span<const std::byte> bytes) {
  return write_outcome(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

std::ptrdiff_t write_some(const UniqueFd& socket, std::span<const std::byte> first,
                          std::span<const std::byte> second) {
  std::array parts{iovec{const_cast<std::byte*>(first.data()), first.size()},
                   iovec{const_cast<std::byte*>(second.data()), second.size()}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return write_outcome(::sendmsg(socket.get(), &message, MSG_NOSIGNAL));
}

bool has_input(const UniqueFd& socket) { return ready_or_broken(socket, POLLIN); }

bool wait_until_ready(const UniqueFd& socket, bool to_read, core::TimePoint deadline) {
  return core::Clock::now() < deadline &&
         ready_or_broken(socket, to_read ? POLLIN : POLLOUT, deadline);
}

bool all_sent(const UniqueFd& socket) { return empty_or_broken(socket, SIOCOUTQNSD); }

bool all_acknowledged(const UniqueFd& socket) { return empty_or_broken(socket, SIOCOUTQ); }

}  // namespace tutti::os
