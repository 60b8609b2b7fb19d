#pragma once

#include <cstddef>
#include <cstdint>

#include "core/util/list.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::core {
class ResizableOutput;
struct WorkState;
}  // namespace tutti::core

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
    out_of_memory,  ///< Its resizable output could not grow.
  };

  Transfer(TransportUser& client, core::WorkState& work, int peer,
           const FrameHeader& header) noexcept
      : peer(peer), header(header), client(&client), work(&work) {}

  [[nodiscard]] bool open() const noexcept { return stage < Stage::done; }

  Direction direction{};
  Stage stage = Stage::moving;
  bool allows_in_place = false;  ///< The receive may leave its message in the link's memory.
  int peer;                      ///< A world rank. `any_peer` becomes the sender at the match.
  FrameHeader header;
  std::byte* data = nullptr;
  const core::ResizableOutput* resizable = nullptr;  ///< If set, the match replaces `data`.
  TransportUser* client;
  core::WorkState* work;
  std::size_t round = 0;  ///< For the client's use; the transport ignores it.

  // Set by the transport.
  FrameHeader arrived{};  ///< The header of the message that a receive matched.
  /// If set, the message is here instead of at `data`, until the transport's next step. Such a
  /// receive must be cancelled before it is destroyed.
  const std::byte* in_place_data = nullptr;
  std::size_t moved = 0;
  std::uint64_t sequence = 0;  ///< The order in which receives were posted.
  std::uint64_t rts_id = 0;
  Address source = 0;
  Channel* channel = nullptr;
};

using Transfers = core::List<Transfer>;

/// The owner of transfers. The transport calls it only between its own steps, so these functions
/// may start and cancel transfers.
class TransportUser : public core::Hook<>, public core::Hook<InTransport> {
 public:
  virtual void on_transfer_ended(Transfer& transfer) = 0;
  /// Called once after `Transport::request_turn`. Returns true if it made progress.
  virtual bool progress() = 0;
  /// The event loop is about to sleep, so stop polling through `Transport::keep_turn`.
  virtual void prepare_to_sleep() = 0;
  /// For a client that is parked: whether it needs a turn.
  [[nodiscard]] virtual bool was_woken() const { return true; }
  /// As `Pollable::shares_cpu`.
  virtual bool shares_cpu(int /*cpu*/) { return false; }
  /// A link has broken, or the last frames of a departed rank have been read.
  virtual void recheck() = 0;
  /// An allocation has failed, and a message may have been lost as a result.
  virtual void on_out_of_memory() = 0;

 protected:
  TransportUser() = default;
  ~TransportUser() = default;
};

}  // namespace tutti::host
