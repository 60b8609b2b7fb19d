#include <cstdio>
#include <exception>
#include <filesystem>
#include <stdexcept>

#include "catalog.hpp"
#include "cli/launcher.hpp"
#include "control/launch/launcher_env.hpp"
#include "core/util/text.hpp"
#include "os/environment.hpp"

namespace {

int start_ranks(int ranks, int argc, char** argv) {
  tutti::cli::LaunchOptions plan{.ranks = ranks,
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
  tutti::control::LauncherEnv launcher;
  std::ignore = tutti::control::find_launcher(tutti::os::read_variable, launcher);
  // In a shell from `srun --pty`, it is free to start its own.
  const bool launched =
      launcher.size && (launcher.size.trimmed() != "1" || launcher.name != "Slurm");
  const bench::OtherSubject* const other = bench::find_other_subject(settings.subject);
  const bool starts_its_own = other != nullptr && other->starts_ranks;
  if (launched && (settings.ranks != 0 || starts_its_own) && !settings.as_rank) {
    throw std::runtime_error(tutti::core::format(
        "{} starts its own ranks, but {} is set; use no launcher",
        starts_its_own ? "`" + settings.subject + "`" : "--ranks", launcher.size.source));
  }
  if (other != nullptr && !launched && settings.ranks == 0) settings.ranks = other->ranks;
  if (settings.ranks != 0 && !starts_its_own) return start_ranks(settings.ranks, argc, argv);
  return other != nullptr ? other->run(settings) : bench::run_sweep(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-bench: %s\n", error.what());
  return 1;
}
