#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <iterator>
#include <memory>
#include <span>

namespace tutti {
namespace detail {

/// A view of integers of any type, or a copy of a few that were written in braces.
class SizeList {
 public:
  static constexpr std::size_t max_in_braces = 16;

  SizeList() noexcept = default;

  template <std::integral T>
  SizeList(const T* data, std::size_t size) noexcept
      : data_(data), size_(size), read_([](const void* values, std::size_t index) {
          return static_cast<std::size_t>(static_cast<const T*>(values)[index]);
        }) {}

  template <std::contiguous_iterator Iterator>
  SizeList(Iterator first, Iterator last) noexcept
      : SizeList(std::to_address(first), static_cast<std::size_t>(last - first)) {}

  template <std::ranges::contiguous_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  SizeList(const Range& range) noexcept
      : SizeList(std::ranges::data(range), std::ranges::size(range)) {}

  template <std::integral... T>
    requires(sizeof...(T) != 0)
  SizeList(T... values) noexcept : size_(sizeof...(T)), own_{static_cast<std::size_t>(values)...} {
    static_assert(sizeof...(T) <= max_in_braces,
                  "tutti: a Layout takes up to 16 numbers in braces; put more in an array");
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  /// A negative number wraps.
  std::size_t operator[](std::size_t index) const noexcept {
    return read_ != nullptr ? read_(data_, index) : own_[index];
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t (*read_)(const void*, std::size_t) = nullptr;
  std::array<std::size_t, max_in_braces> own_{};
};

}  // namespace detail

/// Divides a buffer into one block per rank. Counts and offsets are in elements, and are copied
/// during the call. Each list is a contiguous range of integers, or up to 16 of them in braces.
struct Layout {
  detail::SizeList counts{};
  /// Where each block starts. If empty, the blocks are contiguous from the start of the buffer.
  detail::SizeList offsets{};
};

}  // namespace tutti
