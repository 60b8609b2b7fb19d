#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "tutti/buffer.hpp"

namespace tutti {
namespace core {
class ResizableOutput;
}

/// The output of a call whose size only the senders know. Make one with `resizable`.
class Resizable {
 public:
  static constexpr std::size_t default_max_bytes = std::size_t{1} << 30U;
  using Counts = std::vector<std::size_t>;

  template <class Container>
  Resizable(Container& container, Counts* counts) noexcept
      : view_(container),
        counts_(counts),
        container_(&container),
        resize_([](void* erased, std::size_t count) -> void* {
          Container& own = *static_cast<Container*>(erased);
          own.resize(count);
          return std::ranges::data(own);
        }) {}
  Resizable(Buffer room, Counts* counts) noexcept : view_(std::move(room)), counts_(counts) {}

  /// Returns a copy with another limit. If more arrives, the group fails with `mismatch`.
  [[nodiscard]] Resizable up_to(std::size_t bytes) const noexcept {
    Resizable copy = *this;
    copy.max_bytes_ = bytes;
    return copy;
  }

 private:
  friend class core::ResizableOutput;

  Buffer view_;
  Counts* counts_;
  void* container_ = nullptr;
  void* (*resize_)(void*, std::size_t) = nullptr;
  std::size_t max_bytes_ = SIZE_MAX;  ///< Until `up_to` is called.
};

namespace detail {
template <class Container>
concept ResizableRange = HostRange<Container&, void> &&
                         requires(Container& container) { container.resize(std::size_t{}); };
}  // namespace detail

/// Has the call resize a container, such as a `std::vector` or a `std::string`, to what arrives, up
/// to 1 GiB. The engine's thread resizes it, so leave it alone until the work ends.
template <detail::ResizableRange Container>
Resizable resizable(Container& container) noexcept {
  return {container, nullptr};
}

/// The same, and on success `counts` holds the number of elements from each sender, in rank order.
template <detail::ResizableRange Container>
Resizable resizable(Container& container, Resizable::Counts& counts) noexcept {
  return {container, &counts};
}

/// Has the call fill the start of `room`, whose size is the limit. This is the form for GPU memory.
inline Resizable resizable(const Buffer& room, Resizable::Counts& counts) noexcept {
  return {room, &counts};
}

}  // namespace tutti
