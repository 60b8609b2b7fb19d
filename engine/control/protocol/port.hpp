#pragma once

#include <cstdint>
#include <string>

#include "control/protocol/serialize.hpp"

namespace tutti::control {

using LinkId = std::uint64_t;

/// The first byte of each frame on a control link.
enum class FrameKind : std::uint8_t { heartbeat, notice, poll, agreement, lease };

/// All the I/O that the control protocols need. None of it may call back before it returns.
class Port {
 public:
  /// Answered by `link_up` or `dial_failed`. It replaces a dial to that rank that has no answer.
  virtual void dial(int rank) = 0;
  virtual void cancel_dial(int rank) = 0;
  /// Describes the route to `rank`, to end a message about a dial that got no answer.
  [[nodiscard]] virtual std::string describe_way(int /*rank*/) const { return {}; }
  virtual void send(LinkId link, Frame frame) = 0;
  /// Resets the link, since the peer would take an orderly close for this process's exit.
  virtual void close(LinkId link) = 0;

 protected:
  ~Port() = default;
};

}  // namespace tutti::control
