#pragma once

#include <tutti/tutti.hpp>

#include <memory>

#include "gpu.hpp"
#include "report.hpp"
#include "settings.hpp"

namespace bench {

/// What a rank measures with: its group, its stream, the baseline and the report.
struct BenchContext {
  BenchContext(tutti::Engine& engine, const Settings& settings, tutti::Group world);

  asio::awaitable<void> connect_raw();

  tutti::Engine& engine;
  const Settings& settings;
  tutti::Group world;
  tutti::Stream stream;    ///< Unset on the host.
  tutti::Options options;  ///< That stream, in the mode asked for.
  std::unique_ptr<RawNccl> raw;
  Report report;
};

/// Joins, runs `body`, and returns the exit code.
int run_on_stage(const Settings& settings, asio::awaitable<void> (*body)(BenchContext&));

/// The selected GPU, or the host.
std::string describe_machine(const Settings& settings);

}  // namespace bench
