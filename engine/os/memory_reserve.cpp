#include "os/memory_reserve.hpp"

#include <sys/mman.h>

#include <atomic>

namespace tutti::os {
namespace {

/// malloc asks the kernel for 1 MiB at a time once its heap cannot grow in place.
constexpr std::size_t reserve_bytes = std::size_t{4} << 20U;
std::atomic<void*> reserve = nullptr;

void replace_reserve(void* memory) noexcept {
  if (void* const old = reserve.exchange(memory)) ::munmap(old, reserve_bytes);
}

}  // namespace

void keep_memory_reserve() noexcept {
  if (reserve != nullptr) return;
  void* const memory =
      ::mmap(nullptr, reserve_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) replace_reserve(memory);
}

std::string spend_memory_reserve() {
  replace_reserve(nullptr);
  return "ran out of memory (raise the limit with `ulimit -v`, or make smaller or fewer calls at "
         "a time)";
}

}  // namespace tutti::os
