// tutti-driver [--turns|--sync] [--barriers] OPERATION in-place|out-of-place BYTES...
// Each result ends with how late a 1 ms timer on the loop was, or with --turns, how long the
// engine's turns on the loop were: the median and the 99th percentile. With --sync, the main thread
// blocks for each call, and the engine has a thread of its own.

#include <tutti/tutti.hpp>

#include <cstdio>
#include <exception>

#include "../calls.hpp"
#include "ticker.hpp"
#include "trial.hpp"
#include "turn_meter.hpp"

namespace {

bench::Arguments arguments_of(bench::Trial& trial) {
  return {std::span(trial.in(), trial.operation.in_count()),
          std::span(trial.out(), trial.operation.out_count())};
}

asio::awaitable<void> job(tutti::Engine& engine, const bench::Request& request, bool turns) {
  const tutti::Group world = co_await engine.join();
  bench::Ticker ticker(engine.get_executor());
  bench::TurnMeter meter(engine.get_executor());
  bench::Samples& delays = turns ? meter.waits : ticker.lateness;
  for (const std::size_t bytes : request.sizes) {
    bench::Trial trial(request, bytes, world.rank(), world.size());
    const bench::Arguments arguments = arguments_of(trial);
    delays = {};
    while (trial.prepare()) {
      co_await world.barrier();
      if (trial.timed()) turns ? meter.start() : ticker.start();
      for (trial.start(); trial.again();) {
        if (request.barriers) {
          trial.pause();
          co_await world.barrier();
          trial.resume();
        }
        co_await start_call(world, trial.operation, arguments);
      }
      ticker.stop();
      meter.stop();
      co_await world.all_reduce(trial.outcome, {.op = tutti::Op::max});
    }
    trial.report(std::to_string(delays.median()) + " " + std::to_string(delays.quantile(0.99)));
  }
}

int run_blocking(const bench::Request& request) {
  tutti::Engine engine(tutti::own_thread);
  const tutti::Group world = engine.join().sync();
  for (const std::size_t bytes : request.sizes) {
    bench::Trial trial(request, bytes, world.rank(), world.size());
    const bench::Arguments arguments = arguments_of(trial);
    while (trial.prepare()) {
      world.barrier().sync();
      for (trial.start(); trial.again();) {
        if (request.barriers) {
          trial.pause();
          world.barrier().sync();
          trial.resume();
        }
        start_call(world, trial.operation, arguments).sync();
      }
      world.all_reduce(trial.outcome, {.op = tutti::Op::max}).sync();
    }
    trial.report();
  }
  return engine.shutdown(std::chrono::seconds(10)).sync().clean() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view first = argc > 1 ? argv[1] : "";
  const bool turns = first == "--turns";
  const bool blocks = first == "--sync";
  const bench::Request request(
      std::span(argv, static_cast<std::size_t>(argc)).subspan(turns || blocks ? 2 : 1));
  if (blocks) return run_blocking(request);
  return tutti::run([&](tutti::Engine& engine) { return job(engine, request, turns); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-driver: %s\n", error.what());
  return 1;
}
