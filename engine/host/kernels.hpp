#pragma once

// The loops that reductions are made of, compiled once for each instruction set. All sets give the
// same bits.

#include <array>
#include <cstddef>
#include <cstdint>

#include "tutti/data_type.hpp"

namespace tutti::host {

/// `portable` is what the compiler makes for the target's baseline: SSE2 on x86-64, NEON on Arm.
enum class Isa : std::uint8_t { portable, avx2, avx512 };
/// The widest that this processor has. It also has those before it.
Isa best_isa();

/// For one type. Counts are of elements. An output is one of the inputs, or apart from them.
struct Kernels {
  using Combine = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::size_t);
  using Convert = void (*)(const std::byte* from, std::byte* to, std::size_t);
  using Divide = void (*)(std::byte* values, std::size_t, int divisor);

  /// On the wide type, by Op; `avg` sums.
  std::array<Combine, 5> combine{};
  Divide divide = nullptr;
  /// Null for a type that is its own wide type.
  Convert widen = nullptr;
  Convert narrow = nullptr;
};

const Kernels& kernels(DataType type, Isa isa);

}  // namespace tutti::host
