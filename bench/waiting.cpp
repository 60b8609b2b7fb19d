// What a long wait costs. A send and receive sits behind a stream that is held, a thousand
// coroutines await it, and another thread lets the stream go. The delay counts from there.

#include <optional>
#include <stdexcept>
#include <string>
#include <thread>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "core/util/text.hpp"
#include "processor_meter.hpp"
#include "workload.hpp"

namespace bench {
namespace {

constexpr int waiters = 1000;

/// Holds a stream for a time.
class Stall {
 public:
  Stall(tutti::Stream stream, Clock::duration length)
      : opener_([this, length, open = hold_stream(stream)] {
          std::this_thread::sleep_for(length);
          opened_ = Clock::now();
          open();
        }) {}

  Clock::duration until(Clock::time_point end) {
    if (opener_.joinable()) opener_.join();
    return end - opened_;
  }

 private:
  Clock::time_point opened_;
  std::jthread opener_;
};

struct Wakings {
  int count = 0;
  Clock::time_point first;
  Clock::time_point last;
};

asio::awaitable<void> await_work(const tutti::Work& work, Wakings& wakings) {
  co_await work.wait();
  wakings.last = Clock::now();
  if (wakings.count++ == 0) wakings.first = wakings.last;
}

asio::awaitable<Wakings> await_in_crowd(const BenchContext& stage, const Workload& subject) {
  const tutti::Work work = subject.start();
  Wakings wakings;
  for (int i = 0; i < waiters; ++i)
    asio::co_spawn(stage.engine.get_executor(), await_work(work, wakings), asio::detached);
  co_await work.wait();
  while (wakings.count < waiters) co_await asio::post(stage.engine.get_executor(), asio::deferred);
  co_return wakings;
}

/// One waiter. The waits are `least` long, and up to `spread` longer.
asio::awaitable<void> measure_lone_waits(BenchContext& stage, const Workload& subject,
                                         std::string name, Clock::duration least,
                                         Clock::duration spread, int trials) {
  constexpr int warm_up = 10;
  std::optional<ProcessorMeter> meter;
  Samples lateness;
  for (int trial = 0; trial < warm_up + trials; ++trial) {
    if (trial == warm_up) meter.emplace();
    Stall stall(stage.stream, least + (spread * (trial * 3 % 7) / 6));
    co_await subject.start();
    const Clock::duration late = stall.until(Clock::now());
    if (meter) lateness.add(late);
  }
  if (meter) meter->tell(stage.report, name);
  stage.report.add(name + ", the waiter wakes", lateness, false);
}

asio::awaitable<void> measure_waiting(BenchContext& stage) {
  using namespace std::chrono_literals;
  if (stage.world.size() != 1) throw std::runtime_error("`waiting` takes one rank; start it alone");
  co_await stage.connect_raw();
  const Workload subject(stage.world, Operation::of_floats(Kind::sendrecv, 8, 0, 1), stage.options);
  const std::vector<RawNccl::Call> calls = subject.bind(*stage.raw);
  const auto run_raw = [&] {
    stage.raw->enqueue(calls);
    stage.raw->finish();
  };
  co_await subject.start();
  run_raw();

  for (const auto& [least, trials] : {std::pair{Clock::duration(10ms), 40}, {100ms, 10}, {1s, 3}}) {
    Samples spinning;
    Samples first;
    Samples last;
    for (int trial = 0; trial < trials; ++trial) {
      // Up to a tenth longer, so that the end falls anywhere between two polls.
      const Clock::duration length = least + (least * trial / (10 * trials));
      Stall stall(stage.stream, length);
      const Wakings wakings = co_await await_in_crowd(stage, subject);
      first.add(stall.until(wakings.first));
      last.add(stall.until(wakings.last));
      Stall again(stage.stream, length);
      run_raw();
      spinning.add(again.until(Clock::now()));
    }
    const std::string after = tutti::core::format("after {}, ", least);
    stage.report.add(after + "raw NCCL's spin ends", spinning, false);
    stage.report.add(after + "the first waiter wakes", first, false);
    stage.report.add(after + "the last waiter wakes", last, false);
  }

  co_await measure_lone_waits(stage, subject, "a steady step of 20 ms", 20ms, {}, 100);
  co_await measure_lone_waits(stage, subject, "a steady step of 200 ms", 200ms, {}, 15);
  co_await measure_lone_waits(stage, subject, "waits of 10 to 12 ms", 10ms, 2ms, 50);
  co_await measure_lone_waits(stage, subject, "waits of 100 to 110 ms", 100ms, 10ms, 20);

  const ProcessorMeter meter;
  Stall stall(stage.stream, 10s);
  const Wakings wakings = co_await await_in_crowd(stage, subject);
  meter.tell(stage.report, "1,000 waiters for 10 s");
  stage.report.add(
      {"after 10 s, the first waiter wakes", microseconds(stall.until(wakings.first)), "us"});
  stage.report.conclude();
}

}  // namespace

int run_waiting(const Settings& settings) { return run_on_stage(settings, measure_waiting); }

}  // namespace bench
