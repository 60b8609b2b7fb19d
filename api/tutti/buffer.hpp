#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "tutti/data_type.hpp"
#include "tutti/layout.hpp"

namespace tutti {

enum class Memory : std::uint8_t { host, device };

namespace detail {

template <class Range>
using ElementOf = std::remove_reference_t<std::ranges::range_reference_t<Range>>;

template <class Void>
class BasicBuffer;

/// Requires a borrowed range, so that a temporary container cannot become a dangling buffer.
template <class Range, class Void>
concept HostRange =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::ranges::borrowed_range<Range> && std::is_convertible_v<ElementOf<Range>*, Void*>;

/// A type of the user's that converts to a buffer is a view, and not a value to send.
template <class T>
concept ConvertsToBuffer = requires(T& view) { view.operator BasicBuffer<void>(); } ||
                           requires(T& view) { view.operator BasicBuffer<const void>(); };

/// An lvalue that is one element.
template <class Reference, class Void, class T = std::remove_reference_t<Reference>>
concept HostValue = std::is_lvalue_reference_v<Reference> && !std::ranges::range<T> && Element<T> &&
                    !ConvertsToBuffer<T> && std::is_convertible_v<T*, Void*>;

[[noreturn]] void refuse_part(std::size_t offset, std::size_t count, std::size_t whole);

template <class Void>
class BasicBuffer {
 public:
  /// An empty buffer, for an argument that this rank does not use, such as `out` on a non-root
  /// rank.
  BasicBuffer() noexcept = default;

  /// `type` cannot be `opaque`, which has no size of its own; use the next form for such elements.
  BasicBuffer(Void* data, std::size_t count, DataType type, Memory memory) noexcept
      : data_(data), count_(count), type_(type), memory_(memory) {}

  template <class T>
  BasicBuffer(T* data, std::size_t count, Memory memory) noexcept
      : data_(data), count_(count), memory_(memory) {
    static_assert(Element<T>,
                  "tutti: a buffer's elements must be trivially copyable, and not pointers or "
                  "views; copy the values into a flat array");
    if constexpr (Element<T>) {
      type_ = data_type_of<T>;
      raw_size_ = raw_size_of<T>();
    }
  }

  template <HostRange<Void> Range>
  BasicBuffer(Range&& range) noexcept
      : BasicBuffer(std::ranges::data(range), std::ranges::size(range), Memory::host) {}

  template <HostValue<Void> Reference>
  BasicBuffer(Reference&& value) noexcept : BasicBuffer(std::addressof(value), 1, Memory::host) {}

  template <class Other>
    requires(std::is_const_v<Void> && std::is_same_v<Other, void>)
  BasicBuffer(const BasicBuffer<Other>& other) noexcept
      : data_(other.data()),
        count_(other.count()),
        type_(other.type()),
        memory_(other.memory()),
        raw_size_(other.raw_size_),
        owner_(other.owner()) {}

  /// Returns a copy of this view with an owner. A work that uses the copy keeps `owner` alive until
  /// it has stopped using the memory, and then releases it on the engine's executor. If the
  /// executor or the engine is gone, it is released on the thread that ends the work.
  [[nodiscard]] BasicBuffer owned_by(std::shared_ptr<const void> owner) const noexcept {
    BasicBuffer copy = *this;
    copy.owner_ = std::move(owner);
    return copy;
  }

  /// Returns a view of `count` elements starting at `offset`, with the same owner. Throws if that
  /// range is out of bounds.
  [[nodiscard]] BasicBuffer part(std::size_t offset, std::size_t count) const {
    if (offset > count_ || count > count_ - offset) refuse_part(offset, count, count_);
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    BasicBuffer copy = *this;
    copy.data_ = static_cast<Byte*>(data_) + (offset * element_size());
    copy.count_ = count;
    return copy;
  }

  [[nodiscard]] Void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t count() const noexcept { return count_; }
  [[nodiscard]] DataType type() const noexcept { return type_; }
  [[nodiscard]] Memory memory() const noexcept { return memory_; }
  [[nodiscard]] const std::shared_ptr<const void>& owner() const noexcept { return owner_; }
  /// In bytes.
  [[nodiscard]] std::size_t element_size() const noexcept {
    return raw_size_ != 0 ? raw_size_ : size_of(type_);
  }
  /// Whether it was made from `std::byte` or an opaque type, which have no arithmetic.
  [[nodiscard]] bool is_raw() const noexcept { return raw_size_ != 0; }

 private:
  friend class BasicBuffer<const void>;

  Void* data_ = nullptr;
  std::size_t count_ = 0;
  DataType type_ = DataType::uint8;
  Memory memory_ = Memory::host;
  std::uint32_t raw_size_ = 0;
  std::shared_ptr<const void> owner_;
};

}  // namespace detail

/// A view of typed memory that an operation may write. A contiguous range, or an lvalue that is one
/// element, converts implicitly to a Buffer of host memory.
using Buffer = detail::BasicBuffer<void>;
/// A view of typed memory that an operation only reads.
using ConstBuffer = detail::BasicBuffer<const void>;

/// Returns a view of `count` elements in the memory of the group's GPU.
template <class T>
auto device_span(T* data, std::size_t count) noexcept {
  using Result = std::conditional_t<std::is_const_v<T>, ConstBuffer, Buffer>;
  return Result(data, count, Memory::device);
}

}  // namespace tutti
