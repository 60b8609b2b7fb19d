#pragma once

#include "control/connection/handshake.hpp"
#include "control/protocol/peer_table.hpp"
#include "support/caller.hpp"
#include "support/port.hpp"

namespace test {

/// Returns once the store at `port` holds the PeerInfos of two of the ranks 0 to 2, in a job of
/// four. It tells only those who wait, so this waits as rank 3, and then withdraws.
inline void await_two_of_four(const Port& port) {
  using tutti::control::StoreMessage;
  const Caller guest(port.endpoint());
  REQUIRE(guest.open().refusal.empty());
  guest.send(StoreMessage{.type = StoreMessage::Type::register_rank,
                          .peer_table = {.peers = {{.rank = 3, .launch_rank = 3, .size = 4}}}});
  for (int absent = 0; absent != 1;) absent = guest.receive<StoreMessage>().absent_count;
  guest.send(StoreMessage{StoreMessage::Type::withdraw});
  for (bool open = true; open;) open = !guest.read(1).empty();
}

}  // namespace test
