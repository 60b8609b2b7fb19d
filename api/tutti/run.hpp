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
  /// How long the job and its work may take after SIGINT or SIGTERM. A second signal ends that.
  Timeout signal_drain = std::chrono::seconds(3);
};

/// Runs `job` on a new loop on this thread, then drains or aborts, and returns the exit code:
/// 0 for success, 1 if this rank failed, 69 if another rank's failure stopped it, and 128 plus the
/// number of a signal. If a vendor call or the job stays stuck, it ends the process with that code.
int run(const std::function<net::awaitable<void>(Engine&)>& job, const RunOptions& options = {});

}  // namespace tutti
