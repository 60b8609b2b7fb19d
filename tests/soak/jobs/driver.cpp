// Runs short jobs of real processes on the machines that `run` has made, each with one random fault
// or with none, and checks how they end.

#include <CLI/CLI.hpp>

#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <ranges>
#include <thread>

#include "cli/store_host.hpp"
#include "core/util/text.hpp"
#include "os/random.hpp"
#include "soak/jobs/board.hpp"
#include "soak/jobs/firewall.hpp"

namespace soak::jobs {
namespace {

namespace cli = tutti::cli;
using tutti::core::Clock;

constexpr tutti::os::Endpoint switch_address{{10, 0, 0, 254}};

struct Settings {
  int faults = 500;
  int endings = 500;
  std::uint64_t seed = tutti::os::random_id() % 1000000;
  double liveness = 1;
  std::string only;
  bool keep_going = false;
};

class Job {
 public:
  /// The board lies in `file`.
  Job(Board& board, int file) : board_(board), plan_(board.plan), file_(file) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { cli::kill_descendants(); }

  void run() {
    tutti::control::StoreSocket socket{tutti::os::listen_on(switch_address)};
    if (!socket.listener) throw std::runtime_error("start it through tests/soak/jobs/run");
    const std::uint16_t port = tutti::os::local_endpoint(socket.listener).port;
    const cli::StoreHost store(std::move(socket), secret_);
    for (int rank = 0; rank < plan_.size; ++rank) start(rank, port);
    wait_until([&] {
      return std::ranges::all_of(processes_, [&](const Process& process) {
        return process.has_ended || board_.report(process.rank).has_stepped;
      });
    });
    inflict();
    board_.may_finish = true;
    wait_until([&] { return std::ranges::all_of(processes_, &Process::has_ended); });
    if (!board_.has_violation) judge_outcome(board_);
  }

  void print_logs() const {
    for (const Process& process : processes_) {
      const std::string end =
          process.has_ended
              ? tutti::core::format("exit code {}", board_.report(process.rank).exit_code)
              : std::string("still running");
      std::printf("-- rank %d, %s\n%s", process.rank, end.c_str(), process.log.c_str());
    }
  }

 private:
  struct Process {
    int rank;
    cli::Child child;
    std::string log{};
    bool has_ended = false;
  };

  void start(int rank, std::uint16_t port) {
    const cli::Variables variables{{"RANK", tutti::core::format("{}", rank)},
                                   {"WORLD_SIZE", tutti::core::format("{}", plan_.size)},
                                   {"TUTTI_ADDRESS", tutti::core::format("10.0.0.254:{}", port)},
                                   {"TUTTI_STORE_PORT", tutti::core::format("{}", port)},
                                   {"TUTTI_SECRET", secret_.reveal()},
                                   {"TUTTI_TRANSPORT", plan_.by_tcp ? "tcp" : "auto"}};
    processes_.push_back({rank, cli::spawn({std::filesystem::read_symlink("/proc/self/exe"),
                                            "--board", tutti::core::format("{}", file_), "--rank",
                                            tutti::core::format("{}", rank)},
                                           variables, false)});
  }

  void inflict() {
    set_fault(true);
    const auto began = Clock::now();
    const auto is_past = [&](tutti::core::Duration time) { return Clock::now() - began >= time; };
    bool has_killed = false;
    bool has_healed = false;
    wait_until([&] {
      if (is_past(plan_.kill_at) && !std::exchange(has_killed, true)) signal(plan_.killed, SIGKILL);
      if (plan_.heal_at && is_past(*plan_.heal_at) && !std::exchange(has_healed, true))
        set_fault(false);
      return is_past(plan_.finish_at) && has_killed && has_healed == plan_.heal_at.has_value();
    });
  }

  void set_fault(bool on) {
    if (plan_.is_of_network()) {
      on ? void(firewall_.emplace(plan_)) : firewall_.reset();
    } else if (plan_.fault == Fault::freeze || plan_.fault == Fault::suspension) {
      signal(plan_.victims, on ? SIGSTOP : SIGCONT);
    } else if (plan_.fault == Fault::sigterm) {
      signal(plan_.victims, SIGTERM);
    } else if (plan_.fault == Fault::no_descriptors) {
      const Process& victim = processes_.at(static_cast<std::size_t>(plan_.victim));
      rlimit limit{};
      ::getrlimit(RLIMIT_NOFILE, &limit);
      limit.rlim_cur = on ? 3 : limit.rlim_max;
      if (!victim.has_ended)
        cli::checked(::prlimit(victim.child.pid, RLIMIT_NOFILE, &limit, nullptr), "prlimit");
    }
  }

  void signal(const Ranks& ranks, int number) {
    for (const Process& process : processes_) {
      if (has(ranks, process.rank) && !process.has_ended) ::kill(process.child.pid, number);
    }
  }

  /// Or until there is a violation.
  void wait_until(const std::function<bool()>& is_done) {
    const auto deadline = Clock::now() + (30 * plan_.liveness);
    while (!is_done() && !board_.has_violation) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      for (Process& process : processes_) tend(process);
      if (Clock::now() > deadline) board_.violate("the job stands still");
    }
  }

  void tend(Process& process) {
    if (process.has_ended) return;
    int status = 0;
    process.has_ended = ::waitpid(process.child.pid, &status, WNOHANG) > 0;
    if (process.has_ended) board_.report(process.rank).exit_code = cli::exit_code(status);
    std::array<char, 4096> said{};
    for (ssize_t got = 0; (got = ::read(process.child.err.get(), said.data(), said.size())) > 0;)
      process.log.append(said.data(), static_cast<std::size_t>(got));
  }

  Board& board_;
  const Plan& plan_;
  int file_;
  tutti::control::Secret secret_{tutti::control::make_nonce()};
  std::vector<Process> processes_;
  std::optional<Firewall> firewall_;
};

struct Totals {
  void add(const Board& board) {
    const auto fault = static_cast<std::size_t>(board.plan.fault);
    ++jobs.at(fault);
    if (board.has_violation) ++violations.at(fault);
    for (const Board::Report& report : board.reports) results += report.results;
    recoveries +=
        std::ranges::max(board.reports | std::views::transform(&Board::Report::recoveries));
  }

  void print() const {
    std::puts("  jobs  violations  fault");
    for (std::size_t fault = 0; fault < jobs.size(); ++fault)
      std::printf("%6d  %10d  %s\n", jobs.at(fault), violations.at(fault), fault_names.at(fault));
    std::puts(
        tutti::core::format("{} recoveries and {} checked results", recoveries, results).c_str());
  }

  std::array<int, fault_names.size()> jobs{};
  std::array<int, fault_names.size()> violations{};
  std::int64_t results = 0;
  int recoveries = 0;
};

int drive(const Settings& settings) {
  const auto liveness =
      tutti::Timeout(std::chrono::duration<double>(settings.liveness)).value_or({});
  std::optional<Fault> only;
  if (!settings.only.empty())
    only = static_cast<Fault>(std::ranges::find(fault_names, settings.only) - fault_names.begin());
  const cli::File file = make_shared_file(sizeof(Board));
  Board* const memory = &map_shared<Board>(file.get());
  Totals totals;
  bool has_failed = false;
  for (int number = 0; number < settings.faults + settings.endings; ++number) {
    Board& board = *new (memory) Board;
    board.plan = Plan::draw(settings.seed + static_cast<std::uint64_t>(number),
                            number < settings.faults ? only : Fault::none, liveness);
    Job job(board, file.get());
    job.run();
    totals.add(board);
    if (board.has_violation) {
      has_failed = true;
      std::puts(tutti::core::format("FAILED with --seed {} --only {}: {}\n{}", board.plan.seed,
                                    fault_names.at(static_cast<std::size_t>(board.plan.fault)),
                                    board.violation.data(), board.plan.describe())
                    .c_str());
      job.print_logs();
    }
    if ((number + 1) % 100 == 0) std::printf("%d jobs so far\n", number + 1);
    std::fflush(stdout);
    if (has_failed && !settings.keep_going) break;
  }
  totals.print();
  return has_failed ? 1 : 0;
}

}  // namespace
}  // namespace soak::jobs

int main(int argc, char** argv) try {
  using namespace soak::jobs;
  Settings settings;
  int board = -1;
  int rank = 0;
  CLI::App app{"Runs short jobs with random faults and with none, and checks how they end."};
  app.add_option("--board", board)->group("");
  app.add_option("--rank", rank)->group("");
  app.add_option("--seed", settings.seed, "Of the first job; each later one takes the next");
  app.add_option("--only", settings.only, "Give all jobs this fault")
      ->check(CLI::IsMember(std::vector<std::string>(fault_names.begin(), fault_names.end())));
  app.add_flag("--keep-going", settings.keep_going, "Do not stop at the first violation");
  app.option_defaults()->always_capture_default();
  app.add_option("--faults", settings.faults, "Jobs with a fault")->check(CLI::NonNegativeNumber);
  app.add_option("--endings", settings.endings, "Jobs with none")->check(CLI::NonNegativeNumber);
  app.add_option("--liveness", settings.liveness, "The liveness timeout, in seconds")
      ->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  return board < 0 ? drive(settings) : run_rank(soak::map_shared<Board>(board), rank);
} catch (const std::exception& error) {
  std::fprintf(stderr, "job-soak: %s\n", error.what());
  return 1;
}
