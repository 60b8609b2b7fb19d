#pragma once

// Integers wrap, but an average never overflows. `min` and `max` keep a NaN. Results do not depend
// on the processor, or on the thread's rounding and flush-to-zero modes.

#include <cstddef>
#include <span>

#include "host/reduce/copy.hpp"
#include "host/reduce/kernels.hpp"
#include "tutti/options.hpp"

namespace tutti::host {

/// A hint. `uncached` bypasses the cache, for an output that is too large to stay there.
enum class Output : bool { cached, uncached };

/// Reduces `count` elements of each source, in the order given. `out` may be one of the sources.
void reduce(DataType type, Op op, std::span<const std::byte* const> sources, std::byte* out,
            std::size_t count, Output output = Output::cached, Isa isa = best_isa());

/// `reduce` for two sources.
void reduce_pair(DataType type, Op op, const std::byte* first, const std::byte* second,
                 std::byte* out, std::size_t count);

// The same reduction in separate steps. Partial results use the accumulator type
// (`Kernels::width`).

/// The accumulator type of a sum: `float32` for the narrower floats.
DataType wide_type(DataType type);
/// Converts values to the accumulator type. For an average of floats it also scales them down,
/// which loses the last bits of the smallest values.
void widen(DataType type, Op op, int ranks, const std::byte* values, std::byte* partial,
           std::size_t count);
void combine(DataType type, Op op, std::byte* partial, const std::byte* other, std::size_t count);
/// Converts partial results to the final ones, and may overwrite `partial`.
void finalize(DataType type, Op op, int ranks, std::byte* partial, std::byte* out,
              std::size_t count);

}  // namespace tutti::host
