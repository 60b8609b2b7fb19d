#pragma once

#include <cstdint>

#include "control/wire.hpp"
#include "core/order.hpp"

namespace tutti::control {

/// News that every rank of a job hears once.
struct Notice {
  enum class Type : std::uint8_t {
    lost,          ///< `rank` died or froze; `cause.text` goes after its name.
    exited,        ///< `rank` has left the job in good order.
    aborted,       ///< `rank` aborted its engine, with `cause`.
    stopping,      ///< `rank` is winding down, for `cause`. It fails nothing.
    group_failed,  ///< `group` has failed with `cause`.
    group_left,    ///< `rank` has left `group`, with `farewell`.
  };

  Type type{};
  std::int32_t rank = 0;  ///< A world rank.
  std::uint64_t group = 0;
  core::Cause cause{};
  core::Farewell farewell{};
};

void fields(auto& wire, core::Traffic& m) { wire(m.peer, m.sent, m.received); }
void fields(auto& wire, Notice& m) {
  wire(m.type, m.rank, m.group, m.cause, m.farewell.collectives, m.farewell.traffic);
}

}  // namespace tutti::control
