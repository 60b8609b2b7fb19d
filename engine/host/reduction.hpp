#pragma once

#include <cstddef>
#include <span>

#include "tutti/data_type.hpp"
#include "tutti/options.hpp"

namespace tutti::host {

/// Reduces `count` elements of each source, in the order given. `out` may be one of the sources.
/// Integers wrap. Narrow floats accumulate in `float`. `min` and `max` pass over a NaN, as NCCL's
/// do.
void reduce(DataType type, Op op, std::span<const std::byte* const> sources, std::byte* out,
            std::size_t count);

}  // namespace tutti::host
