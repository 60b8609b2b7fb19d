#include "control/connection/handshake.hpp"

namespace tutti::control {

std::string versions_differ(std::uint32_t theirs, const char* us) {
  return core::format(
      "speaks wire version {} and {} {}; use one tutti release for all ranks and for the `tutti` "
      "command",
      theirs, us, wire_version);
}

std::unique_ptr<os::Tls> make_tls(os::Tls::Role role, const Secret& secret) {
  return std::make_unique<os::Tls>(role, secret.derive_key("TLS"));
}

std::string check_address(const PeerTable& peer_table, const Hello& hello, int rank) {
  if (hello.job != peer_table.job || hello.to != rank || hello.from == rank ||
      (hello.from < 0 && hello.type != LinkType::direct)) {
    return wrong_address;
  }
  return hello.from < std::ssize(peer_table.peers) ? "" : not_yet_known;
}

}  // namespace tutti::control
