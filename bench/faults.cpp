// How long the survivors take to name a rank that is killed or frozen in the middle of an
// all-reduce, and to make one without it, and how long a whole job takes to exit when a rank throws
// or gets SIGTERM. It forks its own ranks, afresh for each victim.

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

#include "bench_context.hpp"
#include "catalog.hpp"
#include "cli/gpu_sharing.hpp"
#include "cli/process.hpp"
#include "os/net/socket.hpp"
#include "workload.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

constexpr auto liveness = 1s;
constexpr std::size_t max_ranks = 64;

/// Shared with the forked ranks. The clock is the same in all processes of a machine.
struct Board {
  struct Row {
    std::atomic<bool> running;
    std::atomic<bool> must_throw;
    std::atomic<Clock::time_point> noticed;
    std::atomic<bool> right;
  };
  std::array<Row, max_ranks> rows;
};

/// In place of a signal: the victim throws, with a work pending.
constexpr int exception = 0;

struct Trial {
  const Settings& settings;
  int signal;
  int victim;
  std::uint16_t port;
  bool sharing;
  bool recovers;

  [[nodiscard]] bool times_the_exit() const { return signal == exception || signal == SIGTERM; }
};

asio::awaitable<void> rank_job(tutti::Engine& engine, const Trial& trial, int rank,
                               Board::Row& row) {
  const std::string address = tutti::os::loopback.with_port(trial.port).to_string();
  const tutti::Group world = co_await engine.join({.rank = rank,
                                                   .size = trial.settings.ranks,
                                                   .address = address,
                                                   .device = trial.settings.device(),
                                                   .timeout = 60s});
  if (world.device() != tutti::no_gpu) open_gpu(world.device());
  Workload subject(world, Operation::of_floats(Kind::all_reduce, 1024, rank, world.size()));
  subject.reset();
  try {
    for (; !row.must_throw; row.running = true) co_await subject.start();
    [[maybe_unused]] const tutti::Work pending = subject.start();
    throw std::runtime_error("on purpose");
  } catch (const tutti::Error& error) {
    if (trial.times_the_exit()) throw;
    row.noticed = Clock::now();
    row.right = error.code() ==
                    (trial.signal == SIGKILL ? tutti::Errc::peer_died : tutti::Errc::peer_frozen) &&
                std::ranges::equal(error.culprits(), std::array{trial.victim}) &&
                error.buffers_released();
    if (!row.right) std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
  }
  if (!trial.recovers) co_return;
  const tutti::Group rest = co_await world.recover();
  Workload next(rest, Operation::of_floats(Kind::all_reduce, 1024, rest.rank(), rest.size()));
  next.reset();
  co_await next.start();
  row.right = row.right && rest.size() == world.size() - 1 && next.count_wrong() == 0;
  row.noticed = Clock::now();
  co_await rest.barrier();
}

pid_t start_rank(const Trial& trial, int rank, Board::Row& row) {
  std::fflush(nullptr);
  const pid_t pid = tutti::cli::checked(::fork(), "fork");
  if (pid != 0) return pid;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (trial.sharing) tutti::cli::set_variables(tutti::cli::gpu_sharing_variables(rank, trial.port));
  std::_Exit(tutti::run(
      [&](tutti::Engine& engine) { return rank_job(engine, trial, rank, row); },
      {.engine = {.liveness_timeout = liveness, .log = [](tutti::LogLevel, std::string_view) {}}}));
}

/// Adds each survivor's time, and says whether all of them named the victim.
bool run_trial(const Trial& trial, Board& board, Samples& times) {
  const auto rows = std::span(board.rows).first(static_cast<std::size_t>(trial.settings.ranks));
  std::vector<pid_t> pids;
  for (Board::Row& row : rows) {
    row.running = row.must_throw = row.right = false;
    pids.push_back(start_rank(trial, static_cast<int>(pids.size()), row));
  }
  const auto give_up = Clock::now() + 60s;
  while (!std::ranges::all_of(rows, [](const auto& row) { return row.running.load(); }) &&
         Clock::now() < give_up) {
    std::this_thread::sleep_for(50ms);
  }
  const pid_t victim = pids[static_cast<std::size_t>(trial.victim)];
  const auto struck = Clock::now();
  rows[static_cast<std::size_t>(trial.victim)].must_throw = trial.signal == exception;
  ::kill(victim, trial.signal);

  bool right = true;
  if (trial.times_the_exit()) {
    for (const pid_t pid : pids) {
      int status = 0;
      ::waitpid(pid, &status, 0);
      right = right && WIFEXITED(status) && WEXITSTATUS(status) != 0;
    }
    times.add(Clock::now() - struck);
    return right;
  }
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
  if (settings.ranks < 2 || std::cmp_greater(settings.ranks, max_ranks)) {
    throw std::runtime_error(tutti::core::format("--ranks is {}; `faults` takes from 2 to {}",
                                                 settings.ranks, max_ranks));
  }
  void* const shared =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::runtime_error("cannot map shared memory");
  Board& board = *new (shared) Board{};
  const bool sharing =
      settings.backend == Backend::nccl && settings.ranks > tutti::cli::count_gpus();

  // This process must not load CUDA, since it forks.
  Report report(settings, 0, settings.ranks,
                settings.backend == Backend::nccl ? "the GPU" : describe_machine(settings));
  report.comment(tutti::core::format("Each rank is the victim once. The liveness timeout is {} ms.",
                                     liveness / 1ms));
  struct Fault {
    const char* name;
    int signal;
    bool recovers = false;
  };
  for (const Fault& fault : {Fault{"from SIGKILL to an error that names the victim", SIGKILL},
                             {"from SIGKILL to a right all-reduce after recover", SIGKILL, true},
                             {"from SIGSTOP to an error that names the victim", SIGSTOP},
                             {"from an exception to every rank's exit", exception},
                             {"from SIGTERM to every rank's exit", SIGTERM}}) {
    Samples times;
    for (int victim = 0; victim < settings.ranks; ++victim) {
      const std::uint16_t port =
          tutti::os::local_endpoint(tutti::os::listen_on(tutti::os::loopback)).port;
      if (!run_trial({settings, fault.signal, victim, port, sharing, fault.recovers}, board,
                     times)) {
        report.conclude(tutti::core::format("a rank went wrong on the way {}", fault.name));
      }
    }
    report.add(fault.name, times, true);
  }
  report.conclude();
  return 0;
}

}  // namespace bench
