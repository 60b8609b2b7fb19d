#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/signature.hpp"

namespace tutti::host {

/// The largest payload of one frame, and so the largest message that is sent unasked.
inline constexpr std::size_t max_payload = std::size_t{256} << 10U;
/// The most that a rank holds, for each peer, of messages that came before their `recv`.
inline constexpr std::size_t eager_window = std::size_t{4} << 20U;

/// Both ends count a link's offers from 1. The frames that refer to one have it as their `number`.
enum class FrameType : std::uint8_t {
  eager,   ///< A whole message, paid for from the window.
  rts,     ///< Announces a message that waits for its receive. The payload is an Address.
  cts,     ///< Asks for an offered message.
  data,    ///< The next part of an accepted message.
  fin,     ///< The receiver has fetched an offered message itself.
  credit,  ///< Gives `bytes` of the window back.
};

/// Where an offered message lies in its sender's memory; 0 if the link cannot pull.
using Address = std::uint64_t;

/// Opens every frame on a data link, as it lies in memory. `control::wire_version` covers it.
struct FrameHeader {
  FrameType type{};
  core::Kind kind{};  ///< Also says which order the message is in.
  DataType data_type{};
  Op op{};
  std::int32_t tag = 0;  ///< A collective's root.
  std::uint64_t group = 0;
  std::uint32_t generation = 0;
  std::uint32_t length = 0;  ///< Payload bytes after this header.
  std::uint64_t number = 0;  ///< The call's number in its order.
  std::uint64_t count = 0;   ///< Elements that the call moves between this pair.
  std::uint64_t bytes = 0;   ///< In this message; a collective may send many.

  /// What a message costs of the window, with the receiver's bookkeeping.
  [[nodiscard]] std::size_t cost() const noexcept { return bytes + 512; }
  [[nodiscard]] core::Signature signature() const noexcept {
    return {
        .number = number, .count = count, .root = tag, .kind = kind, .type = data_type, .op = op};
  }
  /// Whether a receive that expects this can take `message`.
  [[nodiscard]] bool admits(const FrameHeader& message) const noexcept {
    if (data_type != message.data_type || generation != message.generation) return false;
    if (core::is_message(kind)) return message.bytes <= bytes;
    return kind == message.kind && op == message.op && tag == message.tag &&
           number == message.number && count == message.count && bytes == message.bytes;
  }
};

static_assert(sizeof(FrameHeader) == 48 && std::has_unique_object_representations_v<FrameHeader>);

}  // namespace tutti::host
