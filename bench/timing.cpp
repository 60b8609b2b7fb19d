// With a baseline, its passes and tutti's take turns, so that both meet the same machine.

#include "timing.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace bench {
namespace {

using asio::awaitable;

/// The times of one library's passes. A pass is all the iterations, or all launches of their graph.
struct Passes {
  Samples whole;
  Samples calling;
};

class Timing {
 public:
  Timing(BenchContext& stage, Workload& subject, bool with_raw)
      : stage_(stage),
        settings_(stage.settings),
        subject_(subject),
        raw_(with_raw ? stage.raw.get() : nullptr) {
    if (raw_ != nullptr) raw_calls_ = subject.bind(*raw_);
  }

  awaitable<void> run() {
    subject_.reset();
    // A rank that shares this one's context may be in cudaFree, which waits for all kernels.
    co_await stage_.world.barrier();
    for (std::size_t i = 0; i <= settings_.warmup; ++i) {
      co_await subject_.start();
      run_raw_once();
    }
    if (settings_.graph_launches != 0) capture(settings_.iterations);
    const std::size_t length = graph_ ? settings_.graph_launches : settings_.iterations;
    for (std::size_t i = 0; i < settings_.repeats; ++i) {
      if (raw_ != nullptr) co_await time_raw(length);
      co_await time_own(length);
    }
  }

  /// In a graph of one iteration if a graph was timed, since in place each would feed the next.
  awaitable<std::uint64_t> check() {
    if (graph_) capture(1);
    std::array<std::uint64_t, 1> wrong{};
    for (std::size_t i = 0; i < settings_.checks; ++i) {
      subject_.reset();
      co_await start();
      wrong[0] += subject_.count_wrong();
      if (raw_ == nullptr) continue;
      subject_.reset();
      run_raw_once();
      wrong[0] += subject_.count_wrong();
    }
    co_await stage_.world.all_reduce(wrong);
    co_return wrong[0];
  }

  Passes own;
  Passes raw;
  std::vector<double> iterations;

 private:
  [[nodiscard]] bool awaits_each() const { return settings_.blocking != Blocking::pipelined; }
  [[nodiscard]] bool meets_after_each() const {
    return awaits_each() && settings_.blocking != Blocking::awaited;
  }

  void capture(std::size_t count) {
    graph_ = make_graph(stage_.stream, [&] {
      capture_ = stage_.world.capture(stage_.stream);
      for (std::size_t i = 0; i < count; ++i) subject_.start().sync();
    });
    if (raw_ == nullptr) return;
    raw_graph_ = make_graph(stage_.stream, [&] {
      for (std::size_t i = 0; i < count; ++i) raw_->enqueue(raw_calls_);
    });
  }

  [[nodiscard]] tutti::Work start() const {
    return graph_ ? capture_.replay(graph_.get(), stage_.options) : subject_.start();
  }
  void start_raw() const {
    raw_graph_ ? raw_->launch(raw_graph_.get()) : raw_->enqueue(raw_calls_);
  }
  void run_raw_once() const {
    if (raw_ == nullptr) return;
    start_raw();
    raw_->finish();
  }

  /// Returns how long it took, if that does not count.
  awaitable<Clock::duration> meet() const {
    const auto before = Clock::now();
    co_await stage_.world.barrier();
    co_return settings_.blocking == Blocking::with_untimed_barrier ? Clock::now() - before
                                                                   : Clock::duration();
  }

  awaitable<void> time_raw(std::size_t length) {
    co_await stage_.world.barrier();
    auto began = Clock::now();
    for (std::size_t i = 0; i < length; ++i) {
      start_raw();
      if (awaits_each()) raw_->finish();
      if (meets_after_each()) began += co_await meet();
    }
    raw.calling.add(Clock::now() - began);
    if (!awaits_each()) raw_->finish();
    raw.whole.add(Clock::now() - began);
  }

  awaitable<void> time_own(std::size_t length) {
    const bool times_each = settings_.per_iteration;
    std::vector<Clock::time_point> ends(times_each ? length : 0);
    std::vector<tutti::Work> works(awaits_each() ? 0 : ends.size());
    tutti::Work last;
    co_await stage_.world.barrier();
    const auto began = Clock::now();
    Clock::duration untimed{};
    for (std::size_t i = 0; i < length; ++i) {
      if (awaits_each()) {
        co_await start();
        if (meets_after_each()) untimed += co_await meet();
        if (times_each) ends[i] = Clock::now() - untimed;
      } else if (times_each) {
        works[i] = start();
      } else {
        i + 1 < length ? start().detach() : void(last = start());
      }
    }
    const auto called = Clock::now();
    for (std::size_t i = 0; i < works.size(); ++i) {
      if (!works[i].done()) co_await works[i].wait();
      ends[i] = Clock::now();
    }
    if (!awaits_each() && !times_each) co_await last.wait();
    own.whole.add(Clock::now() - began - untimed);
    own.calling.add(called - began - untimed);
    for (std::size_t i = settings_.skipped; i < ends.size(); ++i) {
      iterations.push_back(microseconds(ends[i] - (i == 0 ? began : ends[i - 1])));
    }
    co_await stage_.world.flush();
  }

  BenchContext& stage_;
  const Settings& settings_;
  Workload& subject_;
  RawNccl* raw_;
  std::vector<RawNccl::Call> raw_calls_;
  tutti::Capture capture_;
  std::shared_ptr<CUgraphExec_st> graph_;
  std::shared_ptr<CUgraphExec_st> raw_graph_;
};

awaitable<void> combine_ranks(const BenchContext& stage, std::span<double> times) {
  constexpr std::array how{tutti::Op::sum, tutti::Op::avg, tutti::Op::min, tutti::Op::max};
  const Average average = stage.settings.average;
  if (average == Average::first_rank && stage.world.rank() != 0) std::ranges::fill(times, 0);
  co_await stage.world.all_reduce(times, {.op = how.at(static_cast<std::size_t>(average))});
}

Spread spread_of(std::span<const double> iterations, std::size_t operations) {
  Samples each;
  for (const double time : iterations) each.add(time / static_cast<double>(operations));
  return {each.quantile(0),    each.median(),    each.quantile(0.9),
          each.quantile(0.99), each.quantile(1), each.variation()};
}

}  // namespace

awaitable<Measurement> measure(BenchContext& stage, const Operation& operation, bool in_place) {
  const Settings& settings = stage.settings;
  const Workload::Shape shape{in_place, settings.aggregated, settings.skew,
                              settings.wide && reduces(operation.kind)};
  // NCCL has no exchange in place.
  const bool with_raw =
      stage.raw && !(in_place && divides_input(operation.kind) && divides_output(operation.kind));
  tutti::Buffer room;
  std::shared_ptr<void> registration;
  if (settings.registration == Registration::symmetric && operation.block != 0) {
    room = co_await stage.world.allocate_symmetric(Workload::room_for(operation, shape),
                                                   operation.type);
  } else if (settings.registration == Registration::local && operation.block != 0) {
    room = co_await stage.world.allocate(Workload::room_for(operation, shape), operation.type);
    if (with_raw) registration = stage.raw->register_memory(room);
  }
  Workload subject(stage.world, operation, stage.options, shape, room);
  Timing timing(stage, subject, with_raw);
  co_await timing.run();

  Measurement result;
  if (settings.checks != 0) result.wrong = co_await timing.check();
  std::array times{timing.own.whole.median(), timing.own.calling.median(),
                   timing.raw.whole.median(), timing.raw.calling.median()};
  co_await combine_ranks(stage, times);
  co_await stage.world.all_reduce(timing.iterations, {.op = tutti::Op::max});
  const auto operations = static_cast<double>(settings.iterations * settings.aggregated *
                                              std::max<std::size_t>(settings.graph_launches, 1));
  result.time = times[0] / operations;
  result.cpu_time = times[1] / operations;
  if (with_raw) {
    result.raw_time = times[2] / operations;
    result.raw_cpu_time = times[3] / operations;
  }
  result.algorithm_bandwidth = static_cast<double>(operation.bytes()) / result.time / 1e3;
  result.bus_bandwidth = result.algorithm_bandwidth * operation.bus_factor();
  if (!timing.iterations.empty()) result.spread = spread_of(timing.iterations, settings.aggregated);
  co_return result;
}

}  // namespace bench
