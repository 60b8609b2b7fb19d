#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <new>

namespace tutti::executor {

/// Memory for the few Asio operations that one Timer or FdWatcher has outstanding. Asio's own cache
/// is per thread and shared with the user's operations, so it cannot promise not to allocate.
class HandlerMemory {
 public:
  void* allocate(std::size_t size) {
    for (Block& block : blocks_) {
      if (size <= block.bytes.size() && !block.taken.exchange(true, std::memory_order_acquire)) {
        return block.bytes.data();
      }
    }
    return ::operator new(size);
  }

  void deallocate(void* memory) noexcept {
    for (Block& block : blocks_) {
      if (memory == block.bytes.data()) return block.taken.store(false, std::memory_order_release);
    }
    ::operator delete(memory);
  }

 private:
  struct Block {
    alignas(std::max_align_t) std::array<std::byte, 240> bytes{};
    std::atomic<bool> taken = false;
  };
  std::array<Block, 4> blocks_;
};

template <class T>
struct HandlerAllocator {
  using value_type = T;

  explicit HandlerAllocator(HandlerMemory& source) noexcept : memory(&source) {}
  template <class U>
  HandlerAllocator(const HandlerAllocator<U>& other) noexcept : memory(other.memory) {}

  [[nodiscard]] T* allocate(std::size_t n) const {
    return static_cast<T*>(memory->allocate(n * sizeof(T)));
  }
  void deallocate(T* pointer, std::size_t /*n*/) const noexcept { memory->deallocate(pointer); }
  bool operator==(const HandlerAllocator&) const = default;

  HandlerMemory* memory;
};

}  // namespace tutti::executor
