#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/signature.hpp"

namespace tutti::host {

/// The largest payload of one frame, and so the largest message that the eager protocol sends.
inline constexpr std::size_t max_payload = std::size_t{256} << 10U;
/// A sender's initial credit: the most that a rank buffers of one peer's unexpected eager messages.
inline constexpr std::size_t eager_window = std::size_t{4} << 20U;

/// A message is sent either eagerly or by the rendezvous protocol: RTS, then either CTS and data,
/// or a remote read and FIN. Both ends number a link's RTS frames from 1, and the CTS, data and FIN
/// frames carry that id in `number`.
enum class FrameType : std::uint8_t {
  eager,   ///< A whole message. It uses up credit.
  rts,     ///< Request to send: announces a message. The payload is an Address.
  cts,     ///< Clear to send: the receive is posted, and asks for the data.
  data,    ///< The next part of a message, after its CTS.
  fin,     ///< The receiver has fetched the message by remote read.
  credit,  ///< Returns `bytes` of credit to the sender.
};

/// The address of a message in its sender's memory; 0 if the link does not allow remote reads.
using Address = std::uint64_t;

/// Starts every frame on a data link, and is sent as raw bytes. Changing it requires a new
/// `control::wire_version`.
struct FrameHeader {
  FrameType type{};
  core::Kind kind{};  ///< Also selects the sequence that `number` belongs to.
  DataType data_type{};
  Op op{};
  std::int32_t tag = 0;
  std::uint64_t group = 0;
  std::uint16_t root = 0;
  std::uint16_t opaque_size = 0;
  std::uint32_t length = 0;  ///< Payload bytes after this header.
  std::uint64_t number = 0;  ///< The call's sequence number.
  std::uint64_t count = 0;   ///< Elements that the call moves between this pair.
  std::uint64_t bytes = 0;   ///< The size of this message; a collective may send many.

  /// The credit that an eager message uses, including the receiver's bookkeeping.
  [[nodiscard]] std::size_t cost() const noexcept { return bytes + 512; }
  [[nodiscard]] core::Signature signature() const noexcept {
    return {.number = number,
            .count = count,
            .root = root,
            .tag = tag,
            .kind = kind,
            .type = data_type,
            .op = op,
            .opaque_size = opaque_size};
  }
  /// Whether a receive posted with this header can accept `message`.
  [[nodiscard]] bool admits(const FrameHeader& message) const noexcept {
    if (data_type != message.data_type || opaque_size != message.opaque_size) return false;
    if (core::is_message(kind)) return message.bytes <= bytes;
    return kind == message.kind && op == message.op && tag == message.tag && root == message.root &&
           number == message.number && count == message.count && bytes == message.bytes;
  }
};

static_assert(sizeof(FrameHeader) == 48 && std::has_unique_object_representations_v<FrameHeader>);

}  // namespace tutti::host
