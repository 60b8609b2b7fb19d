#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "cli/launcher.hpp"
#include "control/roster.hpp"
#include "tutti/version.hpp"

int main(int argc, char** argv) try {
  CLI::App app{"Starts and inspects jobs that use the tutti communication engine.", "tutti"};
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.require_subcommand(1);

  tutti::cli::LaunchPlan plan;
  double grace_seconds = 5;
  CLI::App& run = *app.add_subcommand("run", "Start ranks of a program on this machine");
  run.add_option("-n,--ranks", plan.ranks, "How many ranks to start")
      ->check(CLI::Range(1, tutti::control::max_world_size))
      ->capture_default_str();
  run.add_option("--grace", grace_seconds, "Seconds that ranks get between a signal and SIGKILL")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  run.add_option("program", plan.command, "The program and its arguments, best after --")
      ->required();
  run.positionals_at_end();
  run.footer("Example: tutti run -n 4 -- ./train --epochs 3");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  plan.grace = std::chrono::duration_cast<tutti::core::Duration>(
      std::chrono::duration<double>(grace_seconds));
  return tutti::cli::launch(plan);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti: %s\n", error.what());
  return 1;
}
