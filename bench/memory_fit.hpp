#pragma once

#include "bench_context.hpp"

namespace bench {

/// The largest size of a sweep that the memory of all ranks has room for.
asio::awaitable<std::size_t> largest_size_that_fits(const BenchContext& stage);

}  // namespace bench
