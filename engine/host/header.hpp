#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "core/call.hpp"

namespace tutti::host {

/// The largest payload of one frame, and so the largest message that is sent unasked.
inline constexpr std::size_t max_payload = std::size_t{256} << 10U;
/// The most that a rank holds, for each peer, of messages that came before their `recv`.
inline constexpr std::size_t eager_window = std::size_t{4} << 20U;

enum class FrameType : std::uint8_t {
  eager,   ///< A whole message, paid for from the window.
  offer,   ///< Announces message `id`, which is too large for that or finds the window full.
  accept,  ///< A receive has matched offer `id`.
  data,    ///< The next part of message `id`.
  credit,  ///< Gives `bytes` of the window back.
};

/// Opens every frame on a data link, as it lies in memory. `control::wire_version` covers it.
struct Header {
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
  std::uint64_t id = 0;

  /// What a message costs of the window, with the receiver's bookkeeping.
  [[nodiscard]] std::size_t cost() const noexcept { return bytes + 256; }
  /// "all_reduce #3 (1000 float32, sum)".
  [[nodiscard]] std::string signature() const;
  /// Whether a receive that expects this can take `message`.
  [[nodiscard]] bool admits(const Header& message) const noexcept;
};

static_assert(sizeof(Header) == 56 && std::has_unique_object_representations_v<Header>);

}  // namespace tutti::host
