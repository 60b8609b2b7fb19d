#pragma once

#include "control/handshake.hpp"
#include "control/roster.hpp"
#include "support/caller.hpp"
#include "support/port.hpp"

namespace test {

/// Returns once the store at `port` holds the cards of all ranks but the last and one other. It
/// tells only those who wait, so this waits as the last rank, and then withdraws.
inline void await_all_but_two(const Port& port, int size) {
  using tutti::control::StoreMessage;
  const Caller guest(port.endpoint());
  guest.send(tutti::control::Hello{});
  REQUIRE(guest.receive<tutti::control::Welcome>().refusal.empty());
  guest.send(
      StoreMessage{.type = StoreMessage::Type::enter,
                   .roster = {.cards = {{.rank = size - 1, .slot = size - 1, .size = size}}}});
  for (int absent = 0; absent != 1;) absent = guest.receive<StoreMessage>().absent_count;
  guest.send(StoreMessage{StoreMessage::Type::withdraw});
  for (bool open = true; open;) open = !guest.read(1).empty();
}

}  // namespace test
