#pragma once

#include "bench_context.hpp"
#include "results.hpp"
#include "workload.hpp"

namespace bench {

/// Times and checks one operation as the flags say. A collective, whose result all ranks get.
asio::awaitable<Measurement> measure(BenchContext& stage, const Operation& operation,
                                     bool in_place);

}  // namespace bench
