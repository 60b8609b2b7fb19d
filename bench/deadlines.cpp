// How late things end that have to be cut off: rank 0 starts an all-reduce that no peer joins.

#include <stdexcept>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "workload.hpp"

namespace bench {
namespace {

using asio::awaitable;

constexpr auto limit = std::chrono::milliseconds(100);
constexpr int trials = 5;

struct Lateness {
  Samples noticed;
  Samples ended;
  Samples shut_down;
};

awaitable<void> time_deadline(tutti::Group group, const Operation& operation, Lateness& late) {
  const Workload warm(group, operation);
  const Workload timed(group, operation, {.timeout = limit});
  co_await warm.start();
  if (group.rank() != 0) co_return;
  const auto due = Clock::now() + limit;
  const tutti::Work work = timed.start();
  co_await group.failed()(asio::as_tuple(asio::deferred));
  late.noticed.add(Clock::now() - due);
  const auto outcome = co_await work.wait(asio::as_tuple(asio::deferred));
  late.ended.add(Clock::now() - due);
  if (std::get<0>(outcome).code() != tutti::Errc::timed_out)
    throw std::runtime_error("the work did not time out");
}

awaitable<void> time_shutdown(tutti::Group group, const Operation& operation, Lateness& late) {
  const Workload subject(group, operation);
  co_await subject.start();
  if (group.rank() != 0) co_return;
  subject.start().detach();
  const auto due = Clock::now() + limit;
  const tutti::ShutdownReport report = co_await group.shutdown(limit);
  late.shut_down.add(Clock::now() - due);
  if (report.clean()) throw std::runtime_error("the shutdown cut nothing off");
}

awaitable<void> measure_deadlines(BenchContext& stage) {
  const tutti::Group& world = stage.world;
  if (world.size() == 1) throw std::runtime_error("`deadlines` needs a peer; start two ranks");
  const Operation operation =
      Operation::of_floats(Kind::all_reduce, 1024, world.rank(), world.size());
  Lateness late;
  for (int trial = 0; trial < 2 * trials; ++trial) {
    const tutti::Group group = co_await world.split(0, 0);
    auto timing = (trial < trials ? time_deadline : time_shutdown)(group, operation, late);
    co_await std::move(timing);
    co_await world.barrier();
    co_await group.shutdown(std::chrono::seconds(10));
  }
  stage.report.add("from a deadline to the group's failure", late.noticed, true);
  stage.report.add("from a deadline to the end of the await", late.ended, true);
  stage.report.add("from a shutdown's timeout to its return", late.shut_down, true);
  stage.report.conclude();
}

}  // namespace

int run_deadlines(const Settings& settings) { return run_on_stage(settings, measure_deadlines); }

}  // namespace bench
