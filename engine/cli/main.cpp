#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <span>

#include "cli/doctor.hpp"
#include "cli/launcher.hpp"
#include "cli/status.hpp"
#include "cli/store_host.hpp"
#include "cli/trace_command.hpp"
#include "control/launch/config_value.hpp"
#include "control/protocol/peer_table.hpp"
#include "tutti/version.hpp"

namespace {

using namespace tutti::cli;
using tutti::control::max_world_size;

template <class Number>
CLI::Option* add_number(CLI::App& command, const char* name, Number& number, int least, int most,
                        const char* help) {
  // CLI11 would read a leading zero as octal: 010 as eight, and 08 as an error.
  const auto in_decimal = [](const std::string& word) {
    const auto given = tutti::control::ConfigValue{"", word}.number();
    return given ? std::to_string(*given) : word;
  };
  return command.add_option(name, number, help)
      ->transform(in_decimal)
      ->check(CLI::Range(least, most).description(""))
      ->type_name("N");
}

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
      ->transform(
          [](const std::string& word) { return std::string(tutti::control::trim_input(word)); })
      ->check(CLI::Range(least, 86400.0).description(""))
      ->type_name("SECONDS")
      ->check(is_number)
      ->default_str(CLI::detail::to_string(usual));
}

void check_machines(const LaunchOptions& plan, bool has_node_rank) {
  if (plan.machine >= plan.machines) {
    throw CLI::ValidationError("--node-rank",
                               tutti::core::format("{} is too great for --nnodes {}; count from 0",
                                                   plan.machine, plan.machines));
  }
  if (plan.machines > 1 && (plan.rendezvous.empty() || !has_node_rank)) {
    throw CLI::ValidationError("--nnodes",
                               "give --node-rank too, and --rendezvous with the first "
                               "machine's host:port");
  }
  if (plan.ranks > max_world_size / plan.machines) {
    throw CLI::ValidationError(
        "--nnodes", tutti::core::format("{} times {} ranks are too many; give up to {} in all",
                                        plan.machines, plan.ranks, max_world_size));
  }
}

std::string with_port(const std::string& host, int port) {
  constexpr int torchruns_port = 29500;
  const bool is_bare_ipv6 = std::ranges::count(host, ':') > 1 && !host.starts_with('[');
  const std::string name(tutti::control::trim_input(host));
  return tutti::core::format("{}:{}", is_bare_ipv6 ? "[" + name + "]" : name,
                             port != 0 ? port : torchruns_port);
}

/// CLI11 would take mpirun's `-np` for `-n p`.
void accept_np(const CLI::App& run, std::span<char*> words) {
  if (words.size() < 2 || words[1] != run.get_name()) return;
  for (std::size_t i = 2; i < words.size() && words[i][0] == '-'; ++i) {
    const std::string word = words[i];
    if (word == "--") return;
    if (word == "-np") words[i][2] = '\0';
    const CLI::Option* const option = run.get_option_no_throw(words[i]);
    if (option != nullptr && option->get_items_expected_min() != 0) ++i;
  }
}

CLI::App& add_run(CLI::App& app, LaunchOptions& plan) {
  CLI::App& run = *app.add_subcommand("run", "Start ranks of a program on this machine");
  add_number(run, "-n,--ranks,--nproc-per-node,--nproc_per_node", plan.ranks, 1, max_world_size,
             "How many ranks to start, the same on each machine")
      ->capture_default_str();
  add_seconds(run, "--grace", plan.grace, 0, 5,
              "Seconds that ranks get between a signal and SIGKILL");
  CLI::Option* const rendezvous =
      run.add_option("--rendezvous,--rdzv-endpoint,--rdzv_endpoint", plan.rendezvous,
                     "Where the first machine hosts the store");
  rendezvous->type_name("HOST:PORT");
  CLI::Option* const host = run.add_option("--master-addr,--master_addr", plan.rendezvous,
                                           "That host alone, with --port or else 29500");
  host->type_name("HOST")->excludes(rendezvous);
  add_number(run, "--port,--master-port,--master_port", plan.port, 1, 65535,
             "The store's port; by default a free one on loopback")
      ->excludes(rendezvous);
  add_number(run, "--nnodes", plan.machines, 1, max_world_size,
             "How many machines run this command")
      ->capture_default_str();
  add_number(run, "--node-rank,--node_rank", plan.machine, 0, max_world_size,
             "Which of them this is, from 0");
  run.callback([&, host] {
    if (host->count() != 0) plan.rendezvous = with_port(plan.rendezvous, plan.port);
    check_machines(plan, run.count("--node-rank") != 0);
  });
  run.add_flag_callback(
      "--no-tags", [&] { plan.tags = false; }, "Do not start lines of output with their rank");
  run.add_flag("--keep-going", plan.keep_going, "Leave the other ranks running when one fails");
  add_number(run, "--respawn", plan.respawns, 0, 1 << 20,
             "Keep going, and replace up to this many ranks that fail");
  run.add_option("program", plan.command, "The program and its arguments, best after --")
      ->required();
  run.positionals_at_end();
  run.footer("Example: tutti run -n 4 -- ./train --epochs 3");
  return run;
}

CLI::App& add_status(CLI::App& app, StatusOptions& plan) {
  CLI::App& status = *app.add_subcommand("status", "Show where each rank of a running job is");
  status.add_option(
      "address", plan.address,
      "The store's; by default MASTER_ADDR and MASTER_PORT, or your job on this machine");
  add_seconds(status, "--interval", plan.interval, 0.01, 1, "Seconds between two looks");
  status.add_flag("--once", plan.once, "Print one table, and exit");
  status.add_flag("--dump", plan.dump, "Have every rank write its flight recorder first");
  return status;
}

CLI::App& add_trace(CLI::App& app, TraceOptions& plan) {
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

  LaunchOptions launch_plan;
  StatusOptions status_plan;
  TraceOptions trace_plan;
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

  accept_np(run, {argv, static_cast<std::size_t>(argc)});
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
  std::fprintf(stderr, "tutti: %s\n", tutti::core::printable(error.what()).c_str());
  return 1;
}
