#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "os/unique_fd.hpp"

namespace tutti::os {

/// When shared memory gets its pages. With `on_demand`, call `allocate_pages` before writing.
enum class Pages : bool { at_once, on_demand };

/// Zeroed memory with no name in any file system, freed with the last process that holds it. Its
/// size is sealed, so no access to an allocated page can raise SIGBUS. On failure the result is
/// empty and `errno` is set.
UniqueFd reserve_shared_memory(std::size_t bytes, Pages pages = Pages::at_once);
/// Allocates the pages of a part of a mapping. Returns false if the machine is out of memory.
/// Before Linux 5.14 it does nothing, and each page is allocated when it is first written.
bool allocate_pages(std::span<std::byte> part);

/// A mapping of what `reserve_shared_memory` has made. A forked child does not inherit it.
class SharedMemory {
 public:
  SharedMemory() noexcept = default;
  /// Empty, with `errno`, on failure, and unless the size is a power of two within these limits.
  SharedMemory(const UniqueFd& memory, std::size_t min_bytes, std::size_t max_bytes,
               Pages pages = Pages::at_once);

  SharedMemory(SharedMemory&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), fork_generation_(other.fork_generation_) {}
  SharedMemory& operator=(SharedMemory other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(fork_generation_, other.fork_generation_);
    return *this;
  }
  ~SharedMemory();

  explicit operator bool() const noexcept { return !bytes_.empty(); }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
  unsigned fork_generation_ = 0;
};

struct RemoteRead {
  std::uint64_t address = 0;
  std::span<std::byte> into;
};
/// Copies from another process's memory. False, with `errno`, unless all of both parts came.
bool read_from_process(int process, const std::array<RemoteRead, 2>& parts);

}  // namespace tutti::os
