#pragma once

#include <memory>
#include <string>
#include <utility>

#include "os/net/tls.hpp"

namespace test {

/// Both ends of a connection, after they have tried a handshake.
struct TlsPair {
  using Tls = tutti::os::Tls;

  explicit TlsPair(char servers_key = 'k', std::uint64_t records_a_key = Tls::usual_records_a_key)
      : client(std::make_unique<Tls>(Tls::Role::client, std::string(32, 'k'), records_a_key)),
        server(
            std::make_unique<Tls>(Tls::Role::server, std::string(32, servers_key), records_a_key)) {
    Tls::Output flight;
    for (Tls* end : {client.get(), server.get(), client.get(), server.get()}) {
      const Tls::Output heard = std::exchange(flight, {});
      Tls::Input input = heard;
      ends_done += end->handshake(input, flight) == Tls::Progress::done ? 1 : 0;
    }
  }

  std::unique_ptr<Tls> client;
  std::unique_ptr<Tls> server;
  int ends_done = 0;
};

}  // namespace test
