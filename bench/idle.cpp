// The processor time that a whole process uses while its engine has nothing to do, and while it
// waits for a late peer.

#include <cstdio>
#include <ctime>

#include "samples.hpp"
#include "settings.hpp"
#include "subject.hpp"

namespace bench {
namespace {

constexpr auto period = std::chrono::seconds(10);

class Meter {
 public:
  void report(const char* what) const {
    const double used = static_cast<double>(std::clock() - cpu_) / CLOCKS_PER_SEC;
    const double passed = microseconds(Clock::now() - wall_) / 1e6;
    std::printf("%-24s %.3f%% of a core over %.1f s\n", what, 100 * used / passed, passed);
  }

 private:
  std::clock_t cpu_ = std::clock();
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
