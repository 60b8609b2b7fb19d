#pragma once

#include "bench_context.hpp"

namespace bench {

/// As `run_on_stage`, with `count` ranks in this process, and as many in the launcher's others.
int run_on_threads(const Settings& settings, std::size_t count,
                   asio::awaitable<void> (*body)(BenchContext&));

}  // namespace bench
