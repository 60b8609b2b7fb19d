#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>

#include "tutti/resizable.hpp"

namespace tutti::core {

/// The engine's view of a Resizable.
class ResizableOutput {
 public:
  explicit ResizableOutput(const Resizable& output) noexcept
      : data_(static_cast<std::byte*>(output.view_.data())),
        element_size_(std::max<std::size_t>(output.view_.element_size(), 1)),
        max_bytes_(output.max_bytes_),
        counts_(output.counts_),
        container_(output.container_),
        resize_(output.resize_) {
    if (resize_ == nullptr) {
      max_bytes_ = std::min(max_bytes_, output.view_.count() * element_size_);
    } else if (max_bytes_ == SIZE_MAX) {
      max_bytes_ = Resizable::default_max_bytes;
    }
  }

  /// The memory as it was at the call.
  static const Buffer& view_of(const Resizable& output) noexcept { return output.view_; }

  [[nodiscard]] std::size_t max_bytes() const noexcept { return max_bytes_; }
  /// `bytes` must be within the limit. Throws `bad_alloc` if the container throws anything.
  [[nodiscard]] std::byte* resize(std::size_t bytes) const try {
    if (resize_ == nullptr) return data_;
    const std::size_t count = (bytes + element_size_ - 1) / element_size_;
    return static_cast<std::byte*>(resize_(container_, count));
  } catch (...) {
    throw std::bad_alloc();
  }
  /// Gives the caller the sizes of the blocks, which are in bytes here.
  void report(std::span<const std::size_t> sizes) const {
    if (counts_ == nullptr) return;
    counts_->assign(sizes.begin(), sizes.end());
    for (std::size_t& count : *counts_) count /= element_size_;
  }

 private:
  std::byte* data_;
  std::size_t element_size_;
  std::size_t max_bytes_;
  Resizable::Counts* counts_;
  void* container_;
  void* (*resize_)(void*, std::size_t);
};

}  // namespace tutti::core
