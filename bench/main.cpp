#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "cli/launcher.hpp"
#include "settings.hpp"

namespace {

int start_ranks(int ranks, int argc, char** argv) {
  tutti::cli::LaunchPlan plan{.ranks = ranks,
                              .grace = std::chrono::seconds(5),
                              .tags = false,
                              .command = {argv, argv + argc}};
  plan.command.front() = std::filesystem::read_symlink("/proc/self/exe");
  plan.command.insert(plan.command.begin() + 1, "--as-rank");
  return tutti::cli::launch(plan);
}

}  // namespace

int main(int argc, char** argv) try {
  bench::Settings settings;
  if (const auto code = bench::read_flags(argc, argv, settings)) return *code;
  const bool launched = std::getenv("WORLD_SIZE") != nullptr;  // NOLINT(concurrency-mt-unsafe)
  if (launched && (settings.ranks != 0 || settings.subject == "faults")) {
    throw std::runtime_error(
        "`faults` and --ranks start their own ranks, but WORLD_SIZE is set; use no launcher");
  }
  if (settings.subject == "faults") return bench::run_faults(settings);
  if (settings.subject == "deadlines" && !launched && settings.ranks == 0) settings.ranks = 2;
  if (settings.ranks != 0) return start_ranks(settings.ranks, argc, argv);

  const std::map<std::string, int (*)(const bench::Settings&)> modes{
      {"plans", bench::run_plans},
      {"idle", bench::run_idle},
      {"waiting", bench::run_waiting},
      {"deadlines", bench::run_deadlines},
      {"cycles", bench::run_cycles}};
  const auto mode = modes.find(settings.subject);
  return mode != modes.end() ? mode->second(settings) : bench::run_sweep(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-bench: %s\n", error.what());
  return 1;
}
