#pragma once

#include <tutti/options.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace bench {

enum class Backend : std::uint8_t { host, nccl };
enum class Mode : std::uint8_t { on, after };

// The values of these three are nccl-tests'.
enum class Blocking : std::uint8_t { pipelined, with_barrier, awaited, with_untimed_barrier };
enum class Registration : std::uint8_t { none, local, symmetric };
enum class Average : std::uint8_t { first_rank, mean, least, most };

/// The flags; `--help` explains each.
struct Settings {
  std::string subject = "all_reduce";
  std::string command;  ///< As it was typed.
  Backend backend = Backend::host;
  Mode mode = Mode::on;
  int ranks = 0;         ///< 0 leaves them to a launcher.
  bool as_rank = false;  ///< It has been started by another tutti-bench.
  std::size_t threads = 1;
  std::size_t gpus = 1;  ///< For each of those. Each is a rank, and has a thread all the same.
  std::string output_file;

  std::size_t min_bytes = std::size_t{32} << 20U;
  std::size_t max_bytes = min_bytes;
  std::size_t step_bytes = std::size_t{1} << 20U;
  std::size_t factor = 1;
  std::string op = "sum";
  std::string type = "float";
  std::optional<int> root = 0;  ///< Each in turn, if unset.
  std::size_t iterations = 20;
  std::size_t warmup = 1;
  std::size_t aggregated = 1;
  std::size_t cycles = 1;
  std::size_t checks = 1;
  std::size_t graph_launches = 0;
  std::size_t skew = 0;
  std::size_t skipped = 0;
  Average average = Average::mean;
  Blocking blocking = Blocking::pipelined;
  bool cpu_time = false;
  bool per_iteration = false;
  bool timestamps = false;
  Registration registration = Registration::none;
  bool null_stream = false;
  tutti::Timeout timeout;
  std::optional<double> min_bandwidth;

  std::size_t repeats = 1;
  bool raw = false;
  bool wide = false;
  double progress_seconds = 5;

  [[nodiscard]] int device() const {
    return backend == Backend::nccl ? tutti::local_gpu : tutti::no_gpu;
  }
};

/// The exit code instead, after `--help` or a flag that is refused.
std::optional<int> read_flags(int argc, char** argv, Settings& settings);

}  // namespace bench
