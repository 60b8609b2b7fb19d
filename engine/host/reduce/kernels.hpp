#pragma once

// The loops that reductions are made of, compiled once for each instruction set. All sets give the
// same bits.

#include <cstddef>
#include <cstdint>

#include "tutti/data_type.hpp"
#include "tutti/options.hpp"

namespace tutti::host {

/// `portable` is what the compiler makes for the target's baseline: SSE2 on x86-64, NEON on Arm.
enum class Isa : std::uint8_t { portable, avx2, avx512 };
/// The widest that this processor has. It also has those before it.
Isa best_isa();

/// For one type and one Op. Counts are of elements. An output is one of the inputs, or apart from
/// them.
struct Kernels {
  using Combine = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::size_t);
  using Convert = void (*)(const std::byte* from, std::byte* to, std::size_t);
  /// Returns whether all quotients are finite.
  using Divide = bool (*)(std::byte* values, std::size_t, double divisor);

  std::size_t width = 0;  ///< Of the accumulator type, on which `combine` and `divide` work.
  Combine combine = nullptr;
  Divide divide = nullptr;  ///< Only for `avg`, whose `combine` sums.
  /// Null for a type that is its own accumulator.
  Convert widen = nullptr;
  Convert narrow = nullptr;
};

/// Not for `premul_sum`.
const Kernels& kernels(DataType type, Op op, Isa isa = best_isa());

}  // namespace tutti::host
