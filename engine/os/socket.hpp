#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

namespace tutti::os {

/// An IP address and a port.
struct Endpoint {
  std::array<std::uint8_t, 16> address{};  ///< IPv4 uses the first four bytes.
  bool v6 = false;
  std::uint16_t port = 0;

  [[nodiscard]] Endpoint with_port(std::uint16_t other) const { return {address, v6, other}; }
  /// "127.0.0.1:80" or "[::1]:80".
  [[nodiscard]] std::string to_string() const;
};

inline constexpr Endpoint loopback{{127, 0, 0, 1}};

struct Resolution {
  std::vector<Endpoint> endpoints;
  std::string problem;  ///< Why there are none.
};

enum class Lookup : bool { numeric, by_name };
/// Blocks if it looks up by name.
Resolution resolve(const std::string& host, std::uint16_t port, Lookup lookup);

std::string host_name();

// TCP sockets, all non-blocking. An empty Descriptor comes with `errno`.

Descriptor listen_on(const Endpoint& endpoint);
Descriptor accept_from(const Descriptor& listener);
/// Starts to connect. A failure to connect shows in the first read or write.
Descriptor connect_to(const Endpoint& endpoint);
Endpoint local_endpoint(const Descriptor& socket);
/// Readies a connected socket for bulk traffic.
void tune_for_data(const Descriptor& socket);

/// What a read or a write returns at the end of the stream; `errno` is 0 for an orderly one.
inline constexpr std::ptrdiff_t stream_ended = -1;
/// Each returns the bytes moved, 0 if it would block, or `stream_ended`.
std::ptrdiff_t read_some(const Descriptor& socket, std::span<std::byte> into);
std::ptrdiff_t write_some(const Descriptor& socket, std::span<const std::byte> bytes);
std::ptrdiff_t write_some(const Descriptor& socket, std::span<const std::byte> first,
                          std::span<const std::byte> second);
/// The same, from what a system call has just returned.
std::ptrdiff_t read_outcome(std::ptrdiff_t result);
std::ptrdiff_t write_outcome(std::ptrdiff_t result);

/// Whether a read would find bytes, or the end of the stream.
bool has_input(const Descriptor& socket);
/// Whether the peer's kernel has all that was written, or never will.
bool all_acknowledged(const Descriptor& socket);

}  // namespace tutti::os
