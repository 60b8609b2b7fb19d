#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "support/gpu.hpp"
#include "tutti/buffer.hpp"

namespace test {

using Bytes = std::vector<std::byte>;

/// Bytes on the GPU, or with no GPU, on the host.
class Block {
 public:
  Block(Gpu* gpu, std::size_t size)
      : gpu_(gpu),
        size_(size),
        host_(gpu == nullptr ? size : 0),
        data_(gpu == nullptr ? host_.data() : static_cast<std::byte*>(gpu->allocate(size))) {}

  /// A view of GPU memory that the caller keeps.
  Block(Gpu& gpu, const tutti::Buffer& memory)
      : gpu_(&gpu),
        size_(memory.count() * memory.element_size()),
        data_(static_cast<std::byte*>(memory.data())) {}

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] tutti::Buffer buffer(tutti::DataType type, std::size_t offset,
                                     std::size_t count) const {
    return {data_ + (offset * size_of(type)), count, type,
            gpu_ == nullptr ? tutti::Memory::host : tutti::Memory::device};
  }

  void write(std::span<const std::byte> bytes) const { copy(data_, bytes.data(), bytes.size()); }
  void read(std::span<std::byte> bytes) const { copy(bytes.data(), data_, bytes.size()); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  void copy(std::byte* to, const std::byte* from, std::size_t size) const {
    gpu_ == nullptr ? void(std::copy_n(from, size, to)) : gpu_->copy(to, from, size);
  }

  Gpu* gpu_;
  std::size_t size_;
  Bytes host_;
  std::byte* data_;
};

/// A Block of int.
class Ints {
 public:
  Ints(Gpu* gpu, std::size_t count, int value) : block_(gpu, count * sizeof(int)) { fill(value); }

  operator tutti::Buffer() const { return part(0, count()); }
  operator tutti::ConstBuffer() const { return part(0, count()); }
  [[nodiscard]] tutti::Buffer part(std::size_t offset, std::size_t length) const {
    return block_.buffer(tutti::DataType::int32, offset, length);
  }
  [[nodiscard]] void* data() const { return block_.data(); }
  [[nodiscard]] std::size_t count() const { return block_.size() / sizeof(int); }
  [[nodiscard]] std::size_t bytes() const { return block_.size(); }

  void fill(int value) const {
    const std::vector values(count(), value);
    block_.write(std::as_bytes(std::span(values)));
  }
  [[nodiscard]] std::vector<int> values() const {
    std::vector<int> all(count());
    block_.read(std::as_writable_bytes(std::span(all)));
    return all;
  }
  [[nodiscard]] bool all(int value) const { return values() == std::vector(count(), value); }

 private:
  Block block_;
};

}  // namespace test
