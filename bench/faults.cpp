// How long the survivors take to name a rank that is killed or frozen in the middle of an
// all-reduce. It forks its own ranks, afresh for each victim.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "cli/gpu_sharing.hpp"
#include "cli/process.hpp"
#include "os/socket.hpp"
#include "samples.hpp"
#include "settings.hpp"
#include "subject.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

constexpr auto liveness = 1s;
constexpr std::size_t most_ranks = 64;

/// Shared with the forked ranks. The clock is the same in all processes of a machine.
struct Board {
  struct Row {
    std::atomic<bool> running;
    std::atomic<Clock::time_point> noticed;
    std::atomic<bool> right;
  };
  std::array<Row, most_ranks> rows;
};

struct Trial {
  const Settings& settings;
  int signal;
  int victim;
  std::uint16_t port;
  bool sharing;
};

asio::awaitable<void> rank_job(tutti::Engine& engine, const Trial& trial, int rank,
                               Board::Row& row) {
  const bool gpu = trial.settings.backend == Backend::nccl;
  const std::string address = tutti::os::loopback.with_port(trial.port).to_string();
  const tutti::Group world = co_await engine.join({.rank = rank,
                                                   .size = trial.settings.ranks,
                                                   .address = address,
                                                   .device = gpu ? tutti::local_gpu : tutti::no_gpu,
                                                   .timeout = 60s});
  if (gpu) open_gpu(world.device());
  const Subject subject(world, Operation(Kind::all_reduce, 1024, rank, world.size()), {});
  subject.reset();
  try {
    for (;; row.running = true) co_await subject.start();
  } catch (const tutti::Error& error) {
    row.noticed = Clock::now();
    row.right = error.code() ==
                    (trial.signal == SIGKILL ? tutti::Errc::peer_died : tutti::Errc::peer_frozen) &&
                std::ranges::equal(error.culprits(), std::array{trial.victim}) &&
                error.buffers_released();
    if (!row.right) std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
  }
}

pid_t start_rank(const Trial& trial, int rank, Board::Row& row) {
  std::fflush(nullptr);
  const pid_t pid = tutti::cli::checked(::fork(), "fork");
  if (pid != 0) return pid;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (trial.sharing) tutti::cli::set_variables(tutti::cli::gpu_sharing_variables(rank, trial.port));
  std::_Exit(tutti::run([&](tutti::Engine& engine) { return rank_job(engine, trial, rank, row); },
                        {.engine = {.liveness_timeout = liveness}}));
}

/// Adds each survivor's time, and says whether all of them named the victim.
bool run_trial(const Trial& trial, Board& board, Samples& times) {
  const auto rows = std::span(board.rows).first(static_cast<std::size_t>(trial.settings.ranks));
  std::vector<pid_t> pids;
  for (Board::Row& row : rows) {
    row.running = row.right = false;
    pids.push_back(start_rank(trial, static_cast<int>(pids.size()), row));
  }
  const auto give_up = Clock::now() + 60s;
  while (!std::ranges::all_of(rows, [](const auto& row) { return row.running.load(); }) &&
         Clock::now() < give_up) {
    std::this_thread::sleep_for(50ms);
  }
  const pid_t victim = pids[static_cast<std::size_t>(trial.victim)];
  const auto struck = Clock::now();
  ::kill(victim, trial.signal);

  bool right = true;
  for (std::size_t rank = 0; rank < rows.size(); ++rank) {
    if (pids[rank] == victim) continue;
    ::waitpid(pids[rank], nullptr, 0);
    right = right && rows[rank].right;
    if (rows[rank].right) times.add(rows[rank].noticed.load() - struck);
  }
  ::kill(victim, SIGKILL);
  ::waitpid(victim, nullptr, 0);
  return right;
}

}  // namespace

int run_faults(const Settings& settings) {
  void* const shared =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::runtime_error("cannot map shared memory");
  Board& board = *new (shared) Board{};
  const bool sharing =
      settings.backend == Backend::nccl && settings.ranks > tutti::cli::count_gpus();

  std::printf(
      "# From the signal to the error that names its victim, over every survivor of every "
      "victim.\n");
  std::printf("# ranks: %d, backend: %s, liveness timeout: 1000 ms\n", settings.ranks,
              settings.backend == Backend::nccl ? "NCCL" : "host");
  std::printf("#%7s %12s %12s %7s\n", "signal", "median(ms)", "most(ms)", "named");
  bool all_right = true;
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Samples times;
    bool right = true;
    for (int victim = 0; victim < settings.ranks; ++victim) {
      const std::uint16_t port =
          tutti::os::local_endpoint(tutti::os::listen_on(tutti::os::loopback)).port;
      right = run_trial({settings, signal, victim, port, sharing}, board, times) && right;
    }
    std::printf("%8s %12.1f %12.1f %7s\n", tutti::cli::signal_name(signal).c_str(),
                times.median() / 1e3, times.quantile(1) / 1e3, right ? "OK" : "FAILED");
    all_right = all_right && right;
  }
  return all_right ? 0 : 1;
}

}  // namespace bench
