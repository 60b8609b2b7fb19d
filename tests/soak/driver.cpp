// Runs jobs of real processes through random operations and faults, and stops at the first promise
// that is broken. It hosts their store, replaces the ranks that die, and wakes those that freeze.

#include <CLI/CLI.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <list>
#include <sstream>
#include <thread>

#include "cli/gpu_sharing.hpp"
#include "cli/store_host.hpp"
#include "core/util/hash.hpp"
#include "os/random.hpp"
#include "soak/board.hpp"

namespace soak {
namespace {

using namespace std::chrono_literals;
namespace cli = tutti::cli;

struct Plan {
  int faults = 2000;
  std::uint64_t seed = tutti::os::random_id() % 1000000;
  bool on_gpu = false;
  bool is_symmetric = false;
  double slack = 0.25;
  double liveness = 1;
};

class Trial {
 public:
  /// The board lies in `file`.
  Trial(Board& board, int file)
      : board_(board), file_(file), random_(board.seed), by_tcp_(below(random_, 3)) {}
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() { cli::kill_descendants(); }

  void run() {
    tutti::control::StoreSocket socket{tutti::os::listen_on(tutti::os::loopback)};
    port_ = tutti::os::local_endpoint(socket.listener).port;
    const cli::StoreHost store(std::move(socket), secret_);
    for (int rank = 0; rank < board_.ranks; ++rank) start(rank);
    auto progress = tutti::core::Clock::now();
    for (int scripts = 0; !processes_.empty() && !board_.has_violation;
         std::this_thread::sleep_for(1ms)) {
      processes_.remove_if([&](Process& process) { return !tend(process); });
      for (const int rank : std::exchange(lost_, {})) start(rank);
      const auto now = tutti::core::Clock::now();
      if (std::exchange(scripts, board_.scripts) != scripts) progress = now;
      if (now - progress > 90s) board_.violate("the job has stood still for 90 s");
    }
  }

 private:
  struct Process {
    int rank;
    cli::Child child;
    tutti::core::TimePoint thaw = tutti::core::never;
  };

  void start(int rank) {
    cli::Variables variables{{"RANK", tutti::core::format("{}", rank)},
                             {"WORLD_SIZE", tutti::core::format("{}", board_.ranks)},
                             {"TUTTI_ADDRESS", tutti::core::format("127.0.0.1:{}", port_)},
                             {"TUTTI_STORE_PORT", tutti::core::format("{}", port_)},
                             {"TUTTI_SECRET", secret_.reveal()},
                             {"NCCL_SET_THREAD_NAME", "1"},
                             // None of the ranks, one, or all.
                             {"TUTTI_TRANSPORT", by_tcp_ == 2 || rank < by_tcp_ ? "tcp" : "auto"}};
    variables.merge(cli::gpu_sharing_variables(static_cast<int>(started_), port_));
    processes_.push_back({rank, cli::spawn({std::filesystem::read_symlink("/proc/self/exe"),
                                            "--board", tutti::core::format("{}", file_),
                                            "--process", tutti::core::format("{}", started_++)},
                                           variables, false)});
  }

  /// False once it has ended.
  bool tend(Process& process) {
    const pid_t pid = process.child.pid;
    int status = 0;
    const bool changed = ::waitpid(pid, &status, WNOHANG | WUNTRACED) > 0;
    // A healthy rank logs nothing, and neither does one whose errors are all awaited.
    std::array<char, 1000> said{};
    if (::read(process.child.err.get(), said.data(), said.size() - 1) > 0) {
      std::istringstream lines(said.data());
      for (std::string line; std::getline(lines, line);) {
        // On a busy GPU, NCCL can be that slow. A call that never returns fails the shutdown.
        if (line.find("a thread is still stuck in nccl") != std::string::npos) {
          ++board_.slow_nccl_calls;
        } else if (!line.empty()) {
          board_.violate(tutti::core::format("pid {} said: {}", pid, said.data()));
        }
      }
    }
    const auto now = tutti::core::Clock::now();
    if (now >= process.thaw) {
      process.thaw = tutti::core::never;
      ::kill(pid, SIGCONT);
    }
    if (changed && WIFSTOPPED(status))
      process.thaw = now + (board_.liveness * (15 + below(random_, 10)) / 10);
    if (!changed || WIFSTOPPED(status)) return true;
    if (cli::exit_code(status) == 128 + SIGKILL && board_.is_victim(pid, Fault::kill)) {
      lost_.push_back(process.rank);
    } else if (status != 0) {
      board_.violate(tutti::core::format("pid {} ended with code {}", pid, cli::exit_code(status)));
    }
    return false;
  }

  Board& board_;
  int file_;
  Random random_;
  int by_tcp_;
  tutti::control::Secret secret_{tutti::control::make_nonce()};
  std::uint16_t port_ = 0;
  std::list<Process> processes_;
  std::vector<int> lost_;
  std::uint64_t started_ = 0;
};

int drive(const Plan& plan) {
  const auto seconds = [](double value) {
    return tutti::Timeout(std::chrono::duration<double>(value)).value_or({});
  };
  const cli::File file = make_shared_file(sizeof(Board));
  Board* const memory = &map_shared<Board>(file.get());
  std::array<int, fault_names.size()> faults{};
  std::uint64_t operations = 0;
  tutti::core::Duration worst{};
  int total = 0;
  int left_by_nccl = 0;
  int late_releases = 0;
  int slow_nccl_calls = 0;
  for (std::uint64_t seed = plan.seed; total < plan.faults; ++seed) {
    Board& board = *new (memory) Board;
    board.seed = seed;
    board.ranks = 2 + static_cast<int>(tutti::core::mix(seed, 0) % (plan.on_gpu ? 2 : 5));
    board.quota = std::min(plan.faults - total, 50);
    board.on_gpu = plan.on_gpu;
    board.is_symmetric = plan.is_symmetric;
    board.slack = seconds(plan.slack);
    board.liveness = seconds(plan.liveness);
    Trial(board, file.get()).run();
    if (board.has_violation) {
      std::puts(tutti::core::format("FAILED in script {} of --seed {}, on {} ranks: {}",
                                    board.scripts.load(), seed, board.ranks, board.violation.data())
                    .c_str());
      return 1;
    }
    for (std::size_t kind = 0; kind < faults.size(); ++kind) {
      faults.at(kind) += board.faults.at(kind);
      total += board.faults.at(kind);
    }
    operations += board.operations;
    left_by_nccl += board.left_by_nccl;
    late_releases += board.late_releases;
    slow_nccl_calls += board.slow_nccl_calls;
    worst = std::max(worst, tutti::core::Duration(board.worst_lateness_ns));
    std::puts(tutti::core::format("seed {}, {} ranks: {} faults so far", seed, board.ranks, total)
                  .c_str());
    std::fflush(stdout);
  }
  for (std::size_t kind = 0; kind < faults.size(); ++kind)
    std::printf("%6d  %s\n", faults.at(kind), fault_names.at(kind));
  if (plan.on_gpu) {
    std::printf("%6d  sockets and threads that NCCL left\n", left_by_nccl);
    std::printf("%6d  works that ended before the GPU let go, and said so\n", late_releases);
    std::printf("%6d  calls to NCCL that outlasted a failure by 5 s\n", slow_nccl_calls);
  }
  std::puts(tutti::core::format("No violation in {} faults and {} checked results; the latest "
                                "await ended {} after its deadline.",
                                total, operations, worst)
                .c_str());
  return 0;
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
  soak::Plan plan;
  int board = -1;
  std::uint64_t process = 0;
  CLI::App app{
      "Runs real ranks through random operations and faults, and checks tutti's promises."};
  app.add_option("--board", board)->group("");
  app.add_option("--process", process)->group("");
  app.add_option("--seed", plan.seed, "Of the first job; each later one takes the next");
  CLI::Option* const gpu =
      app.add_flag("--gpu", plan.on_gpu, "Use NCCL, with all ranks on the first GPU");
  app.add_flag("--symmetric", plan.is_symmetric, "Use symmetric memory")->needs(gpu);
  app.option_defaults()->always_capture_default();
  app.add_option("--faults", plan.faults, "At least so many")->check(CLI::PositiveNumber);
  app.add_option("--slack", plan.slack, "Seconds that an await may end after its deadline")
      ->check(CLI::PositiveNumber);
  app.add_option("--liveness", plan.liveness, "The liveness timeout, in seconds")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  return board < 0 ? soak::drive(plan)
                   : soak::run_rank(soak::map_shared<soak::Board>(board), process);
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 1;
}
