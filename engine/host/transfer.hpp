#pragma once

#include <cstddef>
#include <cstdint>

#include "core/list.hpp"
#include "host/header.hpp"

namespace tutti::core {
struct WorkState;
}

namespace tutti::host {

class Channel;
class Client;

/// One message to send or to receive. Its owner keeps it in place until it is done or cancelled.
struct Transfer : core::Hook<> {
  enum class Direction : std::uint8_t { send, receive, connect };
  enum class Stage : std::uint8_t {
    posted,  ///< A receive with no match yet: no peer knows of it.
    moving,
    done,
    mismatched,
  };

  Direction direction{};
  Stage stage = Stage::moving;
  int peer = 0;  ///< A world rank. `any_peer` becomes the sender at the match.
  Header header{};
  Header arrived{};  ///< What a receive matched.
  std::byte* data = nullptr;
  std::size_t moved = 0;
  Channel* channel = nullptr;
  Client* client = nullptr;
  core::WorkState* work = nullptr;

  [[nodiscard]] bool open() const noexcept { return stage < Stage::done; }
};

using Transfers = core::List<Transfer>;

/// Whoever starts transfers. The transport calls it between its own steps, so it may start and
/// cancel others.
class Client : public core::Hook<> {
 public:
  virtual void on_transfer_ended(Transfer& transfer) = 0;
  /// Answers `Transport::request_turn`.
  virtual void take_turn() = 0;
  /// A link has broken, or something has come from a rank that has left.
  virtual void recheck() = 0;

 protected:
  Client() = default;
  ~Client() = default;
};

}  // namespace tutti::host
