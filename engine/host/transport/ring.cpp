#include "host/transport/ring.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "host/reduce/copy.hpp"

namespace tutti::host {

Ring::Ring(std::span<std::byte> memory)
    : control(*reinterpret_cast<Control*>(memory.data())),
      reports(memory.last(memory.size() / 32)),
      slots_(reinterpret_cast<Slot*>(memory.data() + sizeof(Control)),
             std::bit_floor(memory.size() / 16 / line)),
      chunks_(memory.first(memory.size() - reports.size())
                  .subspan(sizeof(Control) + slots_.size_bytes())),
      max_chunk_(std::min(std::bit_floor(chunks_.size() / 3), std::size_t{64} << 10U)) {}

// Not called for every frame, since it takes the cache line away from the reader.
void RingWriter::catch_up() {
  if (const std::uint64_t consumed = control.consumed.load(); consumed != consumed_) {
    consumed_ = consumed;
    freed_ = ends_[index(consumed - 1)];
  }
}

bool RingWriter::has_room(std::size_t bytes) {
  const auto fits = [&] {
    return next_ - consumed_ < slots_.size() && used_ + bytes - freed_ <= chunks_.size();
  };
  if (!fits()) catch_up();
  return fits();
}

// Cycling through the whole of every ring would evict the user's data from the cache. So about once
// per chunk, the writer wraps early if the front has ample room for the data in flight.
bool RingWriter::should_wrap(std::size_t room) {
  if ((offset_ ^ (offset_ + room)) >= max_chunk_) {
    catch_up();
    if (consumed_ == next_) offset_ = 0;
    if (offset_ >= (3 * (used_ - freed_)) + (2 * room)) return true;
  }
  return offset_ + room > chunks_.size();
}

IoStatus RingWriter::write(const FrameHeader& header, const std::byte* payload) {
  Slot& slot = slots_[index(next_)];
  const std::size_t bytes = std::min(header.length - moved_, max_chunk_);
  const bool small = bytes <= slot.small.size();
  const std::size_t room = small ? 0 : (bytes + line - 1) / line * line;
  const bool wraps = should_wrap(room);
  const std::size_t taken = room + (wraps ? chunks_.size() - offset_ : 0);
  if (!has_room(taken)) return IoStatus::blocked;

  if (wraps) offset_ = 0;
  copy_bytes(payload + moved_, bytes, small ? slot.small.data() : &chunks_[offset_]);
  slot.offset = static_cast<std::uint32_t>(offset_);
  slot.header = header;
  offset_ += room;
  ends_[index(next_)] = used_ += taken;
  // Sequentially consistent, so that the reader sees the slot or the writer sees `reader_sleeps`.
  slot.stamp.store(static_cast<std::uint32_t>(++next_));
  moved_ += bytes;
  if (moved_ < header.length) return IoStatus::moving;
  moved_ = 0;
  return IoStatus::done;
}

const std::byte* RingReader::chunk(std::size_t bytes) const {
  const Slot& slot = slots_[index(next_)];
  if (bytes <= slot.small.size()) return slot.small.data();
  const std::size_t offset = slot.offset;
  return offset % line == 0 && offset + bytes <= chunks_.size() ? &chunks_[offset] : nullptr;
}

IoStatus RingReader::read_header(FrameHeader& header) {
  if (!may_advance()) return IoStatus::blocked;
  header = slots_[index(next_)].header;
  length_ = header.length;
  moved_ = 0;
  return IoStatus::done;
}

IoStatus RingReader::read_payload(std::byte* target) {
  if (!may_advance()) return IoStatus::blocked;
  const std::size_t bytes = std::min(length_ - moved_, max_chunk_);
  const std::byte* const source = chunk(bytes);
  if (source == nullptr) {
    errno = EPROTO;
    return IoStatus::broken;
  }
  if (target != nullptr) copy_bytes(source, bytes, target + moved_);
  moved_ += bytes;
  control.consumed.store(++next_);
  return moved_ == length_ ? IoStatus::done : IoStatus::moving;
}

}  // namespace tutti::host
