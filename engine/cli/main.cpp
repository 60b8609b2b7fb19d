#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "cli/doctor.hpp"
#include "cli/launcher.hpp"
#include "cli/status.hpp"
#include "cli/store_host.hpp"
#include "cli/trace_command.hpp"
#include "control/roster.hpp"
#include "tutti/version.hpp"

namespace {

using namespace tutti::cli;

void add_seconds(CLI::App& command, const char* name, tutti::core::Duration& length, double least,
                 double usual, const char* help) {
  const auto set = [&length](double seconds) {
    length =
        std::chrono::duration_cast<tutti::core::Duration>(std::chrono::duration<double>(seconds));
  };
  // A range alone lets NaN through.
  const auto is_number = [](const std::string& word) {
    return tutti::core::lower_case(word).find("nan") == std::string::npos
               ? ""
               : word + " is not a number";
  };
  set(usual);
  command.add_option_function<double>(name, set, help)
      ->check(CLI::Range(least, 86400.0))
      ->check(is_number)
      ->default_str(CLI::detail::to_string(usual));
}

void check_machines(const LaunchPlan& plan, bool has_node_rank) {
  using tutti::core::text;
  if (plan.machine >= plan.machines) {
    throw CLI::ValidationError("--node-rank", text(plan.machine, " is too great for --nnodes ",
                                                   plan.machines, "; count from 0"));
  }
  if (plan.machines > 1 && (plan.rendezvous.empty() || !has_node_rank)) {
    throw CLI::ValidationError("--nnodes",
                               "give --node-rank too, and --rendezvous with the first "
                               "machine's host:port");
  }
  if (plan.ranks > tutti::control::max_world_size / plan.machines) {
    throw CLI::ValidationError(
        "--nnodes", text(plan.machines, " times ", plan.ranks, " ranks are too many; give up to ",
                         tutti::control::max_world_size, " in all"));
  }
}

CLI::App& add_run(CLI::App& app, LaunchPlan& plan) {
  CLI::App& run = *app.add_subcommand("run", "Start ranks of a program on this machine");
  run.add_option("-n,--ranks", plan.ranks, "How many ranks to start, the same on each machine")
      ->check(CLI::Range(1, tutti::control::max_world_size))
      ->capture_default_str();
  add_seconds(run, "--grace", plan.grace, 0, 5,
              "Seconds that ranks get between a signal and SIGKILL");
  CLI::Option* const rendezvous = run.add_option(
      "--rendezvous", plan.rendezvous, "Where the first machine hosts the store, as host:port");
  run.add_option("--port", plan.port, "The store's port on loopback; by default a free one")
      ->check(CLI::Range(1, 65535))
      ->excludes(rendezvous);
  run.add_option("--nnodes", plan.machines, "How many machines run this command")
      ->check(CLI::Range(1, tutti::control::max_world_size))
      ->capture_default_str();
  run.add_option("--node-rank", plan.machine, "Which of them this is, from 0")
      ->check(CLI::Range(0, tutti::control::max_world_size));
  run.callback([&] { check_machines(plan, run.count("--node-rank") != 0); });
  run.add_flag("--keep-going", plan.keep_going, "Leave the other ranks running when one fails");
  run.add_option("--respawn", plan.respawns,
                 "Keep going, and replace up to this many ranks that fail")
      ->check(CLI::Range(0, 1 << 20));
  run.add_option("program", plan.command, "The program and its arguments, best after --")
      ->required();
  run.positionals_at_end();
  run.footer("Example: tutti run -n 4 -- ./train --epochs 3");
  return run;
}

CLI::App& add_status(CLI::App& app, StatusPlan& plan) {
  CLI::App& status = *app.add_subcommand("status", "Show where each rank of a running job is");
  status.add_option(
      "address", plan.address,
      "The store's; by default MASTER_ADDR and MASTER_PORT, or your job on this machine");
  add_seconds(status, "--interval", plan.interval, 0.01, 1, "Seconds between two looks");
  status.add_flag("--once", plan.once, "Print one table, and exit");
  status.add_flag("--dump", plan.dump, "Have every rank write its flight recorder first");
  return status;
}

CLI::App& add_trace(CLI::App& app, TracePlan& plan) {
  CLI::App& trace =
      *app.add_subcommand("trace", "Merge the ranks' dumps into a verdict and a timeline");
  trace.add_option("directory", plan.directory,
                   "Where the dumps are; by default TUTTI_TRACE_DIR, or the latest job's");
  trace.add_option("-o,--output", plan.timeline,
                   "The timeline; by default timeline.json beside the dumps");
  trace.add_option("--job", plan.job,
                   "The job's id, if the folder has several; by default the latest");
  return trace;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Starts and inspects jobs that use the tutti communication engine.", "tutti"};
  app.set_version_flag("--version", "tutti " TUTTI_VERSION);
  app.require_subcommand(1);

  LaunchPlan launch_plan;
  StatusPlan status_plan;
  TracePlan trace_plan;
  std::string store_address;
  const CLI::App& run = add_run(app, launch_plan);
  const CLI::App& status = add_status(app, status_plan);
  const CLI::App& trace = add_trace(app, trace_plan);
  app.add_subcommand("store", "Host a store that outlives any rank")
      ->add_option("address", store_address,
                   "Its host:port; by default MASTER_ADDR and MASTER_PORT");
  std::string self_test;
  CLI::App& doctor = *app.add_subcommand("doctor", "Check this machine, and run a short self-test");
  doctor.add_option("--rank-of", self_test)->group("");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  launch_plan.keep_going = launch_plan.keep_going || run.count("--respawn") != 0;
  if (run) return launch(launch_plan);
  if (doctor) return self_test.empty() ? examine() : run_self_test(self_test);
  if (status) return show_status(status_plan);
  return trace ? show_trace(trace_plan) : serve_store(store_address);
} catch (const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "tutti: %s\n", error.what());
  return 1;
}
