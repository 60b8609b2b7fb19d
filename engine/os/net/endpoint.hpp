#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace tutti::os {

/// An IP address and a port, or the name of a Unix socket in the abstract namespace. Such a socket
/// leaves no file behind, and is reachable only within its network namespace.
struct Endpoint {
  enum class Family : std::uint8_t { v4, v6, local };

  std::array<std::uint8_t, 16> address{};  ///< IPv4 uses the first four bytes, and a name eight.
  Family family = Family::v4;
  std::uint16_t port = 0;

  /// Listening on the name 0 picks a free one.
  static Endpoint local(std::uint64_t name);
  [[nodiscard]] std::uint64_t name() const;

  [[nodiscard]] Endpoint with_port(std::uint16_t other) const { return {address, family, other}; }
  /// True for a loopback address, and for any Unix socket.
  [[nodiscard]] bool is_loopback() const;
  /// 0.0.0.0 or ::.
  [[nodiscard]] bool is_wildcard() const;
  /// "127.0.0.1", "::1" or "@tutti-5".
  [[nodiscard]] std::string host() const;
  /// "127.0.0.1:80", "[::1]:80" or "@tutti-5".
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Endpoint&) const = default;
};

inline constexpr Endpoint loopback{{127, 0, 0, 1}};
inline constexpr Endpoint loopback_v6{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1},
                                      Endpoint::Family::v6};
/// What the name of every local endpoint starts with, as /proc/net/unix shows it.
inline constexpr std::string_view local_prefix = "@tutti-";

void fields(auto& wire, Endpoint& m) { wire(m.address, m.family, m.port); }
inline bool is_valid(const Endpoint& endpoint) {
  return endpoint.family <= Endpoint::Family::local;
}

}  // namespace tutti::os
