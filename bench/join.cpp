// How long real processes take to meet: from before the launcher starts until each has joined, and
// until the whole job has exited.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "cli/launcher.hpp"
#include "cli/process.hpp"

namespace bench {
namespace {

/// Rank 0 prints when the last rank had joined, on the clock that all processes share.
asio::awaitable<void> join_and_tell(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  std::array joined{Clock::now().time_since_epoch().count()};
  co_await world.all_reduce(joined, {.op = tutti::Op::max});
  if (world.rank() == 0) std::puts(std::to_string(joined[0]).c_str());
}

void launch_once(int ranks, Samples& joins, Samples& runs) {
  namespace cli = tutti::cli;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  cli::Pipe output = cli::make_pipe();
  std::fflush(nullptr);
  const auto began = Clock::now();
  const pid_t launcher = cli::checked(::fork(), "fork");
  if (launcher == 0) {
    ::dup2(output.write.get(), STDOUT_FILENO);
    std::_Exit(cli::launch({.ranks = ranks,
                            .tags = false,
                            .command = {self, "--as-rank", "join", "--backend", "host"}}));
  }
  output.write.reset();
  int status = 0;
  ::waitpid(launcher, &status, 0);
  runs.add(Clock::now() - began);
  std::array<char, 32> digits{};
  if (status != 0 || ::read(output.read.get(), digits.data(), digits.size() - 1) <= 0) {
    throw std::runtime_error("the job failed");
  }
  joins.add(Clock::time_point(Clock::duration(std::stoll(digits.data()))) - began);
}

}  // namespace

int run_join(const Settings& settings) {
  if (settings.as_rank) return tutti::run(join_and_tell);
  Report report(settings, 0, settings.ranks, describe_machine(settings));
  Samples joins;
  Samples runs;
  for (int i = 0; i < 11; ++i) launch_once(settings.ranks, joins, runs);
  report.add("from the launch until all have joined", joins, true);
  report.add("from the launch until all have exited", runs, true);
  report.conclude();
  return 0;
}

}  // namespace bench
