#pragma once

// One direction of a shared-memory link: a queue of frames with one writer and one reader, and no
// lock. Its memory starts as zeros.

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "host/transport/link.hpp"

namespace tutti::host {

/// The memory layout of a ring. A frame takes one slot for each chunk of its payload. Slots are
/// stored apart from chunks, so that a stale payload can never look like a new slot.
class Ring {
 public:
  static constexpr std::size_t line = 64;

  /// Each part that one end writes often has its own pair of cache lines.
  struct Control {
    alignas(2 * line) std::atomic<std::uint64_t> consumed;  ///< The total number of slots read.
    alignas(2 * line) std::atomic<bool> reader_sleeps;
    std::atomic<bool> writer_sleeps;
    std::atomic<bool> remote_read_disabled;
    std::atomic<std::uint64_t> revoked;  ///< Remote reads are invalid up to this RTS id.
    /// A random number, and the address of a copy of it in the writer's private memory.
    std::atomic<std::uint64_t> cookie;
    std::atomic<Address> cookie_address;
    std::atomic<std::int32_t> writer_cpu;  ///< Where the writer last ran, plus 1, or 0 if unknown.
  };

  explicit Ring(std::span<std::byte> memory);

  [[nodiscard]] std::size_t max_chunk() const noexcept { return max_chunk_; }

  Control& control;
  std::span<std::byte> reports;  ///< Set aside for ReportRings.

 protected:
  struct alignas(line) Slot {
    std::atomic<std::uint32_t> stamp;  ///< The slot's number in the stream, from 1. Written last.
    std::uint32_t offset;              ///< Where its chunk starts in `chunks_`.
    FrameHeader header;                ///< Read only from a frame's first slot.
    std::array<std::byte, 8> small;    ///< Holds a tiny payload, so it needs no chunk.
  };
  static_assert(sizeof(Slot) == line && std::atomic<std::uint64_t>::is_always_lock_free);

  [[nodiscard]] std::size_t index(std::uint64_t number) const noexcept {
    return number & (slots_.size() - 1);
  }

  std::span<Slot> slots_;
  std::span<std::byte> chunks_;
  std::size_t max_chunk_;
  std::uint64_t next_ = 0;  ///< How many slots this end has finished.
  std::size_t moved_ = 0;   ///< Bytes of the current payload moved so far.
};

class RingWriter : public Ring {
 public:
  explicit RingWriter(std::span<std::byte> memory) : Ring(memory), ends_(slots_.size()) {}

  /// Like `Link::write`, one chunk at a time.
  IoStatus write(const FrameHeader& header, const std::byte* payload);
  /// Whether the reader has made room since a write was last blocked.
  [[nodiscard]] bool may_advance() const { return control.consumed.load() != consumed_; }

 private:
  void catch_up();
  bool should_wrap(std::size_t room);
  bool has_room(std::size_t bytes);

  std::size_t offset_ = 0;           ///< Where the next chunk goes, if it fits there.
  std::uint64_t used_ = 0;           ///< The total bytes ever used for chunks.
  std::vector<std::uint64_t> ends_;  ///< `used_` after each slot.
  // The reader's progress when it was last checked, in slots and in bytes.
  std::uint64_t consumed_ = 0;
  std::uint64_t freed_ = 0;
};

class RingReader : public Ring {
 public:
  using Ring::Ring;

  void prefetch() const noexcept { __builtin_prefetch(&slots_[index(next_)]); }
  [[nodiscard]] bool may_advance() const {
    return slots_[index(next_)].stamp.load() == static_cast<std::uint32_t>(next_ + 1);
  }

  /// Like the functions of Link, one chunk at a time.
  IoStatus read_header(FrameHeader& header);
  IoStatus read_payload(std::byte* target);
  [[nodiscard]] const std::byte* payload_in_place() const {
    return length_ <= max_chunk_ ? chunk(length_) : nullptr;
  }

 private:
  /// Null if the slot points outside the ring.
  [[nodiscard]] const std::byte* chunk(std::size_t bytes) const;

  std::size_t length_ = 0;
};

}  // namespace tutti::host
