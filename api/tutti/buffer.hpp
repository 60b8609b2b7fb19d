#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "tutti/data_type.hpp"

namespace tutti {

enum class Memory : std::uint8_t { host, device };

namespace detail {

template <class Range>
using ElementOf = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

/// A temporary container is not borrowed, so it is no buffer.
template <class Range, class Void>
concept HostRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                    std::ranges::borrowed_range<Range> && Element<ElementOf<Range>> &&
                    std::is_convertible_v<ElementOf<Range>*, Void*>;

[[noreturn]] void refuse_part(std::size_t offset, std::size_t count, std::size_t whole);

template <class Void>
class BasicBuffer {
 public:
  /// No memory: for an argument that this rank does not use, such as `out` away from the root.
  BasicBuffer() noexcept = default;

  BasicBuffer(Void* data, std::size_t count, DataType type, Memory memory) noexcept
      : data_(data), count_(count), type_(type), memory_(memory) {}

  template <HostRange<Void> Range>
  BasicBuffer(Range&& range) noexcept
      : BasicBuffer(std::ranges::data(range), std::ranges::size(range),
                    data_type_of<ElementOf<Range>>, Memory::host) {}

  template <class Other>
    requires(std::is_const_v<Void> && std::is_same_v<Other, void>)
  BasicBuffer(const BasicBuffer<Other>& other) noexcept
      : data_(other.data()),
        count_(other.count()),
        type_(other.type()),
        memory_(other.memory()),
        owner_(other.owner()) {}

  /// A copy whose work keeps `owner` alive until the memory is released. The work drops it on the
  /// engine's executor; once that or the engine is gone, on the thread that ends the work.
  [[nodiscard]] BasicBuffer owned_by(std::shared_ptr<const void> owner) const noexcept {
    BasicBuffer copy = *this;
    copy.owner_ = std::move(owner);
    return copy;
  }

  /// `count` elements from `offset` on, with the same owner. Throws if they do not all lie in this.
  [[nodiscard]] BasicBuffer part(std::size_t offset, std::size_t count) const {
    if (offset > count_ || count > count_ - offset) refuse_part(offset, count, count_);
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    BasicBuffer copy = *this;
    copy.data_ = static_cast<Byte*>(data_) + (offset * size_of(type_));
    copy.count_ = count;
    return copy;
  }

  [[nodiscard]] Void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] DataType type() const noexcept { return type_; }
  [[nodiscard]] Memory memory() const noexcept { return memory_; }
  [[nodiscard]] const std::shared_ptr<const void>& owner() const noexcept { return owner_; }

 private:
  Void* data_ = nullptr;
  std::size_t count_ = 0;
  DataType type_ = DataType::uint8;
  Memory memory_ = Memory::host;
  std::shared_ptr<const void> owner_;
};

}  // namespace detail

/// A view of typed memory that an operation may write. A contiguous range converts to a host one.
using Buffer = detail::BasicBuffer<void>;
/// A view of typed memory that an operation only reads.
using ConstBuffer = detail::BasicBuffer<const void>;

/// `count` elements in the memory of the group's GPU.
template <Element T>
auto device_span(T* data, std::size_t count) noexcept {
  using Result = std::conditional_t<std::is_const_v<T>, ConstBuffer, Buffer>;
  return Result(data, count, data_type_of<T>, Memory::device);
}

/// Divides a buffer into a block for each rank, in elements. It is copied at the call.
struct Layout {
  std::span<const std::size_t> counts{};
  /// Where each block starts. Empty means one after another, from the start.
  std::span<const std::size_t> offsets{};
};

}  // namespace tutti
