#pragma once

// Copies between ranges that do not overlap.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace tutti::host {

/// glibc copies more than this with `rep movsb`.
inline constexpr std::size_t max_vector_copy = 2048;

/// As `memcpy`, but a range may be empty and null, or be the other one.
///
/// On AMD Zen, `rep movsb` is many times slower if the target is just past the source within a
/// page. That is how a large `malloc` lies relative to shared memory, so such a copy goes in parts.
inline void copy_bytes(const std::byte* from, std::size_t bytes, std::byte* to) noexcept {
  if (bytes == 0 || from == to) return;
  if (bytes > max_vector_copy) [[unlikely]] {
    const std::uintptr_t ahead =
        (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
    for (; ahead != 0 && ahead < 64 && bytes > max_vector_copy; bytes -= max_vector_copy) {
      // Hides the size, or the compiler would use `rep movs` itself.
      std::size_t part = max_vector_copy;
      asm("" : "+r"(part));
      std::memcpy(to, from, part);
      from += part;
      to += part;
    }
  }
  std::memcpy(to, from, bytes);
}

/// Copies with stores that bypass the cache, which saves reading the lines that are overwritten.
class NonTemporalStore {
 public:
  explicit NonTemporalStore(bool used = true) : used_(used) {}
  NonTemporalStore(const NonTemporalStore&) = delete;
  NonTemporalStore& operator=(const NonTemporalStore&) = delete;
#ifdef __x86_64__
  ~NonTemporalStore() {
    if (used_) _mm_sfence();
  }
#endif

  static void copy(const std::byte* from, std::size_t bytes, std::byte* to) {
    std::size_t done = 0;
#ifdef __x86_64__
    constexpr std::size_t step = sizeof(__m128i);
    done = std::min(bytes, (step - (reinterpret_cast<std::uintptr_t>(to) % step)) % step);
    std::copy_n(from, done, to);
    for (; done + step <= bytes; done += step) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
#endif
    std::copy_n(from + done, bytes - done, to + done);
  }

 private:
  [[maybe_unused]] bool used_;
};

/// From this size on, an output that is not also an input is faster to write uncached.
inline constexpr std::size_t uncached_bytes = std::size_t{8} << 20U;

inline void copy_uncached(const std::byte* from, std::size_t bytes, std::byte* to) {
  const NonTemporalStore streams;
  NonTemporalStore::copy(from, bytes, to);
}

}  // namespace tutti::host
