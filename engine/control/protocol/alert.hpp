#pragma once

#include <cstdint>
#include <string>

#include "control/protocol/serialize.hpp"

namespace tutti::control {

/// One rank's report that it cannot reach a neighbour. One alert alone decides nothing.
struct Alert {
  enum class Level : std::uint8_t {
    suspected,
    refused,       ///< Dials have been turned away for a while, by a machine or by a firewall.
    overdue,       ///< Nothing has got through for the liveness timeout.
    long_overdue,  ///< So long that links which had healed by then would be working again.
  };

  std::int32_t rank = 0;
  Level level{};
  bool had_contact = false;  ///< The two have had a working link.
  bool exited = false;       ///< There is proof that its process has ended.
  Errc code = Errc::peer_frozen;
  std::string description{};  ///< Goes after the rank's name.
};

void fields(auto& wire, Alert& m) {
  wire(m.rank, m.level, m.had_contact, m.exited, m.code, m.description);
}
bool is_valid(const Alert& alert);

}  // namespace tutti::control
