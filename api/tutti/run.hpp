#pragma once

#include <chrono>
#include <functional>

#include "tutti/asio.hpp"
#include "tutti/engine.hpp"

namespace tutti {

struct RunOptions {
  EngineOptions engine{};
  /// How long pending work may take once the job has returned.
  Timeout drain = std::chrono::seconds(30);
  /// How long the job and its work may take after SIGINT or SIGTERM. A second signal ends the wait.
  Timeout signal_drain = std::chrono::seconds(3);
};

/// Runs `job` on a new event loop on this thread, then waits for pending work or aborts it. Returns
/// the exit code: 0 on success, 1 if this rank failed, 69 if another rank's failure stopped it, or
/// 128 plus the number of the signal that stopped it. If the job or a CUDA or NCCL call stays
/// stuck, it ends the process with that code instead of returning.
int run(const std::function<net::awaitable<void>(Engine&)>& job, const RunOptions& options = {});

}  // namespace tutti
