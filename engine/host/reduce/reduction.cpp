#include "host/reduce/reduction.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/ops/scalar.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tutti::host {
namespace {

/// For its lifetime, selects rounding to nearest, keeps subnormals and disables floating-point
/// traps.
class FpEnvGuard {
 public:
  FpEnvGuard() {
    if (differs()) set(plain);
  }
  FpEnvGuard(const FpEnvGuard&) = delete;
  FpEnvGuard& operator=(const FpEnvGuard&) = delete;
  ~FpEnvGuard() {
    if (differs()) set(found_);
  }

 private:
#ifdef __x86_64__
  static constexpr unsigned plain = 0x1f80;
  static constexpr unsigned status_bits = 0x3f;
  static unsigned get() { return _mm_getcsr(); }
  static void set(unsigned modes) { _mm_setcsr(modes); }
#else
  static constexpr unsigned plain = 0;
  static constexpr unsigned status_bits = 0;
#ifdef __aarch64__
  static unsigned get() {
    std::uint64_t modes = 0;
    asm volatile("mrs %0, fpcr" : "=r"(modes));
    return static_cast<unsigned>(modes);
  }
  static void set(unsigned modes) { asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{modes})); }
#else
  static unsigned get() { return plain; }
  static void set(unsigned /*modes*/) {}
#endif
#endif
  [[nodiscard]] bool differs() const { return (found_ & ~status_bits) != plain; }

  unsigned found_ = get();
};

/// Small enough for partial results to stay in the L1 cache.
constexpr std::size_t block_bytes = 4096;

using Partials = std::array<std::byte, block_bytes>;

/// A power of two to divide floats by so that their sum cannot overflow. The division is exact
/// unless the quotient is subnormal.
double headroom(std::size_t ranks) { return static_cast<double>(std::bit_ceil(ranks)); }

void load(const Kernels& loops, const std::byte* values, std::byte* partial, std::size_t count) {
  if (loops.widen != nullptr) return loops.widen(values, partial, count);
  std::copy_n(values, count * loops.width, partial);
}

/// Recomputes the means that are not finite, from inputs that are scaled down first.
[[gnu::cold]] void redo_overflows(const Kernels& loops, std::span<const std::byte* const> sources,
                                  std::size_t start, std::byte* means, std::size_t count) {
  alignas(64) Partials totals{};
  alignas(64) Partials term;
  const double unit = headroom(sources.size());
  for (const std::byte* source : sources) {
    load(loops, source + start, term.data(), count);
    loops.divide(term.data(), count, unit);
    loops.combine(totals.data(), term.data(), totals.data(), count);
  }
  loops.divide(totals.data(), count, static_cast<double>(sources.size()) / unit);
  for (std::size_t at = 0; at < count * loops.width; at += loops.width) {
    if (!loops.divide(means + at, 1, 1)) std::copy_n(&totals[at], loops.width, means + at);
  }
}

[[gnu::noinline]] void reduce_in_blocks(const Kernels& loops, std::size_t width, Op op,
                                        std::span<const std::byte* const> sources, std::byte* out,
                                        std::size_t count, Output output) {
  const bool narrow = loops.widen != nullptr;
  const bool streamed = output == Output::uncached && !narrow;
  const bool direct = !narrow && !streamed && op != Op::avg;
  const NonTemporalStore streams(streamed);
  const std::size_t block = block_bytes >> std::countr_zero(loops.width);
  alignas(64) Partials totals;
  alignas(64) Partials widened;

  for (std::size_t done = 0; done < count; done += block) {
    const std::size_t start = done * width;
    const std::size_t length = std::min(block, count - done);
    const auto operand = [&](std::size_t i, std::byte* room) -> const std::byte* {
      if (!narrow) return sources[i] + start;
      loops.widen(sources[i] + start, room, length);
      return room;
    };
    std::byte* const result = direct ? out + start : totals.data();
    const std::byte* so_far = operand(0, totals.data());
    for (std::size_t i = 1; i < sources.size(); ++i) {
      loops.combine(so_far, operand(i, widened.data()),
                    i + 1 == sources.size() ? result : totals.data(), length);
      so_far = totals.data();
    }
    if (op == Op::avg && !loops.divide(result, length, static_cast<double>(sources.size())))
      redo_overflows(loops, sources, start, result, length);
    if (narrow) {
      loops.narrow(result, out + start, length);
    } else if (streamed) {
      NonTemporalStore::copy(result, length * width, out + start);
    } else if (!direct) {
      std::copy_n(result, length * width, out + start);
    }
  }
}

}  // namespace

void reduce(DataType type, Op op, std::span<const std::byte* const> sources, std::byte* out,
            std::size_t count, Output output, Isa isa) {
  if (sources.size() == 1) {
    copy_bytes(sources.front(), count * size_of(type), out);
    return;
  }
  const FpEnvGuard plain;
  const Kernels& loops = kernels(type, op, isa);
  if (sources.size() == 2 && loops.widen == nullptr && output == Output::cached && op != Op::avg)
    return loops.combine(sources[0], sources[1], out, count);
  reduce_in_blocks(loops, size_of(type), op, sources, out, count, output);
}

void reduce_pair(DataType type, Op op, const std::byte* first, const std::byte* second,
                 std::byte* out, std::size_t count) {
  const Kernels& loops = kernels(type, op);
  if (loops.widen != nullptr || op == Op::avg) [[unlikely]]
    return reduce(type, op, std::array{first, second}, out, count);
  const FpEnvGuard plain;
  loops.combine(first, second, out, count);
}

DataType wide_type(DataType type) {
  return kernels(type, Op::sum).widen != nullptr ? DataType::float32 : type;
}

void widen(DataType type, Op op, int ranks, const std::byte* values, std::byte* partial,
           std::size_t count) {
  const FpEnvGuard plain;
  const Kernels& loops = kernels(type, op);
  load(loops, values, partial, count);
  if (op == Op::avg && core::is_float(type))
    loops.divide(partial, count, headroom(static_cast<std::size_t>(ranks)));
}

void combine(DataType type, Op op, std::byte* partial, const std::byte* other, std::size_t count) {
  const FpEnvGuard plain;
  kernels(type, op).combine(partial, other, partial, count);
}

void finalize(DataType type, Op op, int ranks, std::byte* partial, std::byte* out,
              std::size_t count) {
  const FpEnvGuard plain;
  const Kernels& loops = kernels(type, op);
  const double unit = core::is_float(type) ? headroom(static_cast<std::size_t>(ranks)) : 1;
  if (op == Op::avg) loops.divide(partial, count, ranks / unit);
  if (loops.narrow != nullptr) return loops.narrow(partial, out, count);
  std::copy_n(partial, count * size_of(type), out);
}

}  // namespace tutti::host
