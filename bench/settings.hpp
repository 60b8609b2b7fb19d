#pragma once

#include <tutti/options.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace bench {

enum class Backend : std::uint8_t { host, nccl };
enum class Mode : std::uint8_t { on, after };

struct Settings {
  std::string subject = "all_reduce";
  Backend backend = Backend::host;
  Mode mode = Mode::on;
  std::size_t min_bytes = 8;
  std::size_t max_bytes = std::size_t{16} << 20U;
  std::size_t factor = 8;
  std::size_t iterations = 0;  ///< 0: as many as fit in a fraction of a second.
  std::size_t warmup = 5;
  int ranks = 4;  ///< For `faults`, which starts its own.

  [[nodiscard]] int device() const {
    return backend == Backend::nccl ? tutti::local_gpu : tutti::no_gpu;
  }
};

/// Each returns the exit code.
int run_sweep(const Settings& settings);
int run_idle(const Settings& settings);
int run_deadlines(const Settings& settings);
int run_faults(const Settings& settings);

}  // namespace bench
