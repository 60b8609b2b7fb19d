// The processor time that a whole process uses while its engine has nothing to do, and while it
// waits for a late peer.

#include "bench_context.hpp"
#include "catalog.hpp"
#include "processor_meter.hpp"
#include "workload.hpp"

namespace bench {
namespace {

asio::awaitable<void> measure_idleness(BenchContext& stage) {
  constexpr auto period = std::chrono::seconds(10);
  const tutti::Group& world = stage.world;
  const Workload subject(world,
                         Operation::of_floats(Kind::all_reduce, 8, world.rank(), world.size()));
  co_await subject.start();

  asio::steady_timer timer(stage.engine.get_executor(), period);
  const ProcessorMeter idle;
  co_await timer.async_wait();
  idle.tell(stage.report, "idle");
  if (world.size() > 1) {
    const ProcessorMeter waiting;
    timer.expires_after(period);
    if (world.rank() != 0) co_await timer.async_wait();
    co_await subject.start();
    waiting.tell(stage.report, "waiting for a late peer");
  }
  stage.report.conclude();
}

}  // namespace

int run_idle(const Settings& settings) { return run_on_stage(settings, measure_idleness); }

}  // namespace bench
