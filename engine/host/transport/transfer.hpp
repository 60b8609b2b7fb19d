#pragma once

#include <cstddef>
#include <cstdint>

#include "core/util/list.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::core {
struct WorkState;
}

namespace tutti::host {

class Channel;
class TransportUser;
struct InTransport;

/// One message to send or to receive. Its owner keeps it in place until it is done or cancelled.
struct Transfer : core::Hook<> {
  enum class Direction : std::uint8_t { send, receive, connect };
  enum class Stage : std::uint8_t {
    posted,  ///< A receive with no match yet: no peer knows of it.
    moving,
    done,
    mismatched,
  };

  Transfer(TransportUser& client, core::WorkState& work, int peer,
           const FrameHeader& header) noexcept
      : peer(peer), header(header), client(&client), work(&work) {}

  [[nodiscard]] bool open() const noexcept { return stage < Stage::done; }

  Direction direction{};
  Stage stage = Stage::moving;
  bool allows_in_place = false;  ///< A receive that can use its message wherever that lies.
  int peer;                      ///< A world rank. `any_peer` becomes the sender at the match.
  FrameHeader header;
  std::byte* data = nullptr;
  TransportUser* client;
  core::WorkState* work;
  std::size_t round = 0;  ///< The client's own.

  // Set by the transport.
  FrameHeader arrived{};  ///< What a receive matched.
  /// If set, the message is here and not at `data`, until the transport's next step. The receive
  /// must be cancelled before it is destroyed.
  const std::byte* in_place_data = nullptr;
  std::size_t moved = 0;
  std::uint64_t sequence = 0;  ///< The order in which receives were posted.
  std::uint64_t rts_id = 0;
  Address source = 0;
  Channel* channel = nullptr;
};

using Transfers = core::List<Transfer>;

/// Whoever starts transfers. The transport calls it between its own steps, so it may start and
/// cancel others.
class TransportUser : public core::Hook<>, public core::Hook<InTransport> {
 public:
  virtual void on_transfer_ended(Transfer& transfer) = 0;
  /// Answers `Transport::request_turn`, and says whether it got anywhere.
  virtual bool progress() = 0;
  /// The loop wants to sleep, so it must stop keeping its turn only to wait.
  virtual void prepare_to_sleep() = 0;
  /// A link has broken, or the last word has come from a rank that has left.
  virtual void recheck() = 0;
  /// Memory has run out, and a message may have been lost for that.
  virtual void on_out_of_memory() = 0;

 protected:
  TransportUser() = default;
  ~TransportUser() = default;
};

}  // namespace tutti::host
