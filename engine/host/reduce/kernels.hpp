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
/// The widest instruction set that this processor supports. It supports all earlier ones too.
Isa best_isa();

/// The loops for one data type and Op. Counts are in elements. An output must either be one of the
/// inputs or not overlap them.
struct Kernels {
  using Combine = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::size_t);
  using Convert = void (*)(const std::byte* from, std::byte* to, std::size_t);
  /// Returns whether all quotients are finite.
  using Divide = bool (*)(std::byte* values, std::size_t, double divisor);

  std::size_t width = 0;  ///< The size of the accumulator type that `combine` and `divide` use.
  Combine combine = nullptr;
  Divide divide = nullptr;  ///< Only for `avg`, whose `combine` sums.
  /// Null for a type that is its own accumulator.
  Convert widen = nullptr;
  Convert narrow = nullptr;
};

/// Empty for `premul_sum`, and for an op that has no meaning for the type.
const Kernels& kernels(DataType type, Op op, Isa isa);
/// With the best instruction set.
const Kernels& kernels(DataType type, Op op);

}  // namespace tutti::host
