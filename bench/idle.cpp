// The processor time that a whole process uses while its engine has nothing to do, and while it
// waits for a late peer.

#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "samples.hpp"
#include "settings.hpp"
#include "subject.hpp"

namespace bench {
namespace {

constexpr auto period = std::chrono::seconds(10);

/// Seconds used by the loop, the control thread and the launch thread. The helpers are asleep, and
/// NCCL's own threads bear their name.
double engine_seconds() {
  double total = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    double nanoseconds = 0;
    std::ifstream(task.path() / "comm") >> name;
    std::ifstream(task.path() / "schedstat") >> nanoseconds;
    const bool loop = task.path().filename() == std::to_string(::getpid());
    if (loop || name == "tutti-control" || name == "tutti-launch") total += nanoseconds / 1e9;
  }
  return total;
}

class Meter {
 public:
  void report(const char* what) const {
    const double used = static_cast<double>(std::clock() - process_) / CLOCKS_PER_SEC;
    const double passed = microseconds(Clock::now() - wall_) / 1e6;
    const double engine = engine_seconds();
    std::printf("%-24s the process uses %.3f%% of a core", what, 100 * used / passed);
    // Some kernels keep no such statistics.
    if (engine > 0)
      std::printf(", and the engine's threads %.3f%%", 100 * (engine - engine_) / passed);
    std::printf("\n");
  }

 private:
  double engine_ = engine_seconds();
  std::clock_t process_ = std::clock();
  Clock::time_point wall_ = Clock::now();
};

asio::awaitable<void> job(tutti::Engine& engine, const Settings& settings) {
  const tutti::Group world = co_await engine.join({.device = settings.device()});
  if (world.device() != tutti::no_gpu) open_gpu(world.device());
  const Subject subject(world, Operation(Kind::all_reduce, 8, world.rank(), world.size()), {});
  subject.reset();
  co_await subject.start();

  asio::steady_timer timer(engine.get_executor(), period);
  const Meter idle;
  co_await timer.async_wait();
  if (world.rank() == 0) idle.report("idle:");
  if (world.size() == 1) co_return;

  const Meter waiting;
  timer.expires_after(period);
  if (world.rank() != 0) co_await timer.async_wait();
  co_await subject.start();
  if (world.rank() == 0) waiting.report("waiting for a late peer:");
}

}  // namespace

int run_idle(const Settings& settings) {
  return tutti::run([&](tutti::Engine& engine) { return job(engine, settings); });
}

}  // namespace bench
