#pragma once

#include <cstdint>

#include "control/wire.hpp"
#include "core/order.hpp"

namespace tutti::control {

/// How sure it is that a rank that has gone takes part in nothing any more.
enum class Fate : std::uint8_t {
  silent,    ///< It may well be running.
  vanished,  ///< Its process has ended, but what it said last may not have been heard.
  exited,    ///< It has ended or left, and all that it had to say was heard first.
};

/// News that every rank of a job hears once.
struct Notice {
  enum class Type : std::uint8_t {
    lost,          ///< `rank` died or froze; `cause.text` goes after its name.
    exited,        ///< `rank` has left the job in good order.
    aborted,       ///< `rank` aborted its engine, with `cause`.
    stopping,      ///< `rank` is winding down, for `cause`. It fails nothing.
    group_failed,  ///< `group` has failed with `cause`.
    group_left,    ///< `rank` has left `group`, with `farewell`.
    recovering,    ///< `rank` has called `recover`. The body is a Motion.
    decided,       ///< The body is a Decision.
    refused,       ///< This `round` of an agreement has found no quorum, for `cause`.
    inquiry,       ///< Who has not issued a collective? The body is the engine's.
    lead,          ///< `rank` may be what an inquiry looks for.
  };

  Type type{};
  std::int32_t rank = 0;  ///< A world rank.
  std::uint64_t group =
      0;  ///< From `recovering` on, the agreement's instance or the inquiry's key.
  core::Cause cause{};
  core::Farewell farewell{};
  Fate fate = Fate::silent;
  std::uint32_t round = 0;
  Bytes body{};
};

void fields(auto& wire, core::Traffic& m) { wire(m.peer, m.sent, m.received); }
void fields(auto& wire, Notice& m) {
  wire(m.type, m.rank, m.group, m.cause, m.farewell.collectives, m.farewell.traffic, m.fate,
       m.round, m.body);
}
bool is_sound(const Notice& notice);

}  // namespace tutti::control
