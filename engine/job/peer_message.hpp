#pragma once

#include "control/protocol/serialize.hpp"

namespace tutti::job {

/// A direct message to one rank, from another or from `tutti status`.
struct PeerMessage {
  enum class Type : std::uint8_t {
    question,
    answer,        ///< With the question's number, and a trace::Snapshot.
    calls,         ///< With a vector of core::SignatureReport.
    dump,          ///< A question that also asks for a dump.
    call_awaited,  ///< With a group as its number, and the core::CallId of a message.
  };

  Type type{};
  std::uint64_t number = 0;
  control::Bytes body{};
};

void fields(auto& wire, PeerMessage& m) { wire(m.type, m.number, m.body); }

}  // namespace tutti::job
