#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/util/time.hpp"
#include "os/net/endpoint.hpp"
#include "os/unique_fd.hpp"

namespace tutti::os {

struct Resolution {
  std::vector<Endpoint> endpoints;
  std::string problem;  ///< Why there are none.
};

enum class Lookup : bool { numeric, by_name };
/// Blocks if it looks up by name.
Resolution resolve(const std::string& host, std::uint16_t port, Lookup lookup);

// Stream sockets, all non-blocking. An empty UniqueFd comes with `errno`.

UniqueFd listen_on(const Endpoint& endpoint);
/// On all addresses, of both families if the machine has them.
UniqueFd listen_anywhere(std::uint16_t port);
/// EAGAIN if there is none to take. Any other error is a shortage.
UniqueFd accept_from(const UniqueFd& listener);
/// Starts to connect. A failure to connect shows in the first read or write.
UniqueFd connect_to(const Endpoint& endpoint);
Endpoint local_endpoint(const UniqueFd& socket);
/// Loopback in the family of `preferred`, or in the other if the machine lacks that one.
Endpoint usable_loopback(const Endpoint& preferred = loopback);
/// Whether the other end of a connected socket is in this machine, and in its network namespace.
bool stays_on_machine(const UniqueFd& socket);
/// Readies a connected socket for bulk traffic.
void tune_for_data(const UniqueFd& socket);
/// Has the kernel probe the link after `idle` without traffic, and break it after as long again.
void keep_alive(const UniqueFd& socket, core::Duration idle);
/// Closing a TCP socket then sends a reset, and drops what it has not sent.
void reset_on_close(const UniqueFd& socket);
/// The bytes that fill a packet of the socket, up to a jumbo frame's; 0 on a local one.
std::size_t packet_size(const UniqueFd& socket);

enum class TcpHealth : std::uint8_t {
  good,
  retrying,  ///< The peer's kernel has not answered the last thing that was sent, in time.
  broken,
};
TcpHealth tcp_health(const UniqueFd& socket);

/// What a read or a write returns at the end of the stream; `errno` is 0 for an orderly one.
inline constexpr std::ptrdiff_t stream_ended = -1;
/// Each returns the bytes moved, 0 if it would block, or `stream_ended`.
std::ptrdiff_t read_some(const UniqueFd& socket, std::span<std::byte> into);
std::ptrdiff_t write_some(const UniqueFd& socket, std::span<const std::byte> bytes);
std::ptrdiff_t write_some(const UniqueFd& socket, std::span<const std::byte> first,
                          std::span<const std::byte> second);
/// The same, from what a system call has just returned.
std::ptrdiff_t read_outcome(std::ptrdiff_t result);
std::ptrdiff_t write_outcome(std::ptrdiff_t result);

/// Whether a read would find bytes, or the end of the stream.
bool has_input(const UniqueFd& socket);
/// Blocks until the socket is readable, or writable if not `to_read`. False after `deadline`.
bool wait_until_ready(const UniqueFd& socket, bool to_read, core::TimePoint deadline);
/// Whether all that was written has been sent, or never will. TCP holds bytes back to pace them.
bool all_sent(const UniqueFd& socket);
/// Whether the peer's kernel has all that was written, or never will.
bool all_acknowledged(const UniqueFd& socket);

}  // namespace tutti::os
