#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "os/descriptor.hpp"

namespace tutti::os {

/// Zeros with no name in any file system, so they go with the last process that holds them. All
/// pages are allocated and the size is sealed, so no access can raise SIGBUS. Empty, with `errno`,
/// if that cannot be had.
Descriptor reserve_shared_memory(std::size_t bytes);

/// A mapping of what `reserve_shared_memory` has made. A forked child does not inherit it.
class SharedMemory {
 public:
  SharedMemory() noexcept = default;
  /// Empty, with `errno`, on failure, and unless the size is a power of two within these limits.
  SharedMemory(const Descriptor& memory, std::size_t least, std::size_t most);

  SharedMemory(SharedMemory&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), born_(other.born_) {}
  SharedMemory& operator=(SharedMemory other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(born_, other.born_);
    return *this;
  }
  ~SharedMemory();

  explicit operator bool() const noexcept { return !bytes_.empty(); }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  unsigned born_ = 0;
};

struct RemoteRead {
  std::uint64_t address = 0;
  std::span<std::byte> into;
};
/// Copies from another process's memory. False, with `errno`, unless all of both parts came.
bool read_from_process(int process, const std::array<RemoteRead, 2>& parts);

}  // namespace tutti::os
