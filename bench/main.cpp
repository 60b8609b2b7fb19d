#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "cli/launcher.hpp"
#include "control/launchers.hpp"
#include "os/environment.hpp"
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
  tutti::control::Launcher launcher;
  std::ignore = tutti::control::find_launcher(tutti::os::read_variable, launcher);
  // In a shell from `srun --pty`, it is free to start its own.
  const bool launched = launcher.size && (launcher.size.word() != "1" || launcher.name != "Slurm");
  const bool starts_its_own =
      settings.subject == "faults" || settings.subject == "join" || settings.subject == "store";
  if (launched && (settings.ranks != 0 || starts_its_own) && !settings.as_rank) {
    throw std::runtime_error("`faults`, `join`, `store` and --ranks start their own ranks, but " +
                             launcher.size.source + " is set; use no launcher");
  }
  if (settings.subject == "join") return bench::run_join(settings);
  if (settings.subject == "store") return bench::run_store(settings);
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
