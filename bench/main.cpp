#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <limits>
#include <vector>

#include "cli/process.hpp"
#include "operation.hpp"
#include "settings.hpp"

int main(int argc, char** argv) try {
  using bench::Backend;
  using bench::Mode;
  CLI::App app{
      "Times tutti's operations and checks their results. On a GPU, raw NCCL runs beside them.",
      "tutti-bench"};
  app.footer(
      "Examples:\n  tutti run -n 2 -- tutti-bench all_reduce -b 8 -e 128M\n"
      "  tutti-bench sendrecv --backend nccl --mode after -e 8\n  tutti-bench faults");
  app.option_defaults()->always_capture_default();

  std::vector<std::string> subjects{"idle", "deadlines", "faults"};
  for (const auto& [name, kind] : bench::kinds()) subjects.push_back(name);
  bench::Settings settings;
  std::string backend = "auto";
  std::string mode = "on";
  const auto size = CLI::AsSizeValue(false);
  const auto positive = CLI::Range(std::size_t{1}, std::size_t{1} << 40U);
  const auto one_of = [](const std::vector<std::string>& words) {
    return CLI::IsMember(words, CLI::ignore_case);
  };
  app.add_option("subject", settings.subject, "An operation, or what else to measure")
      ->transform(one_of(subjects));
  app.add_option("--backend", backend, "auto takes the GPU if there is one")
      ->transform(one_of({"auto", "host", "nccl"}));
  app.add_option("--mode", mode, "The stream mode on the GPU")->transform(one_of({"on", "after"}));
  app.add_option("-b,--minbytes", settings.min_bytes, "The first size; K, M and G are binary")
      ->transform(size)
      ->check(positive);
  const CLI::Option& most = *app.add_option("-e,--maxbytes", settings.max_bytes, "The largest size")
                                 ->transform(size)
                                 ->check(positive);
  app.add_option("-f,--stepfactor", settings.factor, "From one size to the next")
      ->check(CLI::Range(2, 1 << 30));
  app.add_option("-n,--iters", settings.iterations, "Timed calls at each size; 0 picks by time")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("-w,--warmup_iters", settings.warmup, "Untimed calls before them")
      ->check(CLI::Range(0, 1 << 30));
  app.add_option("--ranks", settings.ranks, "The ranks that `faults` starts")
      ->check(CLI::Range(2, 64));
  try {
    app.parse(argc, argv);
    if (settings.min_bytes > settings.max_bytes && most.count() != 0) {
      throw CLI::ValidationError("--minbytes", std::to_string(settings.min_bytes) +
                                                   " is above --maxbytes " +
                                                   std::to_string(settings.max_bytes));
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  const bool gpu = backend == "nccl" || (backend == "auto" && tutti::cli::count_gpus() > 0);
  settings.backend = gpu ? Backend::nccl : Backend::host;
  settings.mode = mode == "on" ? Mode::on : Mode::after;
  if (settings.subject == "idle") return bench::run_idle(settings);
  if (settings.subject == "deadlines") return bench::run_deadlines(settings);
  return settings.subject == "faults" ? bench::run_faults(settings) : bench::run_sweep(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-bench: %s\n", error.what());
  return 1;
}
