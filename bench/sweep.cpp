// Times an operation over a range of sizes. On the GPU, short blocks of tutti and of raw NCCL take
// turns, so that both meet the same machine.

#include <array>
#include <cstdio>
#include <stdexcept>

#include "settings.hpp"
#include "subject.hpp"
#include "ticker.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;
using asio::awaitable;

constexpr std::size_t block_length = 10;

struct Times {
  Samples awaited;    ///< From the call to its completion, one at a time.
  Samples pipelined;  ///< A block's time over its length, with all of it started at once.
  Samples enqueue;    ///< The call alone, in such a block.
};

/// A core that has slept through a long wait is slow for a while, and raw NCCL's never sleeps.
void wake_the_core(const Samples& awaited) {
  if (awaited.last() < 500) return;
  for (const auto end = Clock::now() + 500us; Clock::now() < end;) {
  }
}

void time_raw(const Subject& subject, RawNccl& raw, Times& times) {
  for (std::size_t i = 0; i < block_length; ++i) {
    const auto start = Clock::now();
    subject.start_on(raw);
    raw.finish();
    times.awaited.add(Clock::now() - start);
  }
  wake_the_core(times.awaited);
  const auto first = Clock::now();
  for (std::size_t i = 0; i < block_length; ++i) {
    const auto start = Clock::now();
    subject.start_on(raw);
    times.enqueue.add(Clock::now() - start);
  }
  raw.finish();
  times.pipelined.add((Clock::now() - first) / block_length);
}

awaitable<void> time_tutti(const Subject& subject, Times& times, Ticker& ticker) {
  for (std::size_t i = 0; i < block_length; ++i) {
    const auto start = Clock::now();
    co_await subject.start();
    times.awaited.add(Clock::now() - start);
  }
  std::array<tutti::Work, block_length> works;
  wake_the_core(times.awaited);
  ticker.excuse();
  const auto first = Clock::now();
  for (tutti::Work& work : works) {
    const auto start = Clock::now();
    work = subject.start();
    times.enqueue.add(Clock::now() - start);
  }
  co_await works.back().wait();
  times.pipelined.add((Clock::now() - first) / block_length);
  for (const tutti::Work& work : works) {
    if (!work.done()) co_await work.wait();
  }
}

class Sweep {
 public:
  Sweep(const Settings& settings, tutti::Group world, const asio::any_io_executor& executor)
      : settings_(settings), world_(std::move(world)), ticker_(executor) {}

  awaitable<void> run() {
    if (settings_.backend == Backend::nccl) {
      const tutti::Stream stream = open_gpu(world_.device());
      (settings_.mode == Mode::on ? options_.on : options_.after) = stream;
      raw_ = co_await make_raw_nccl(world_, stream);
    }
    print_header();
    for (std::size_t bytes = settings_.min_bytes;; bytes *= settings_.factor) {
      const Operation operation(kinds().at(settings_.subject), bytes, world_.rank(), world_.size());
      co_await measure(operation);
      if (bytes > settings_.max_bytes / settings_.factor) break;
    }
    print_footer();
    if (wrong_ != 0) throw std::runtime_error("some results were wrong");
  }

 private:
  awaitable<void> measure(const Operation& operation) {
    const Subject subject(world_, operation, options_);
    std::array<std::uint64_t, 1> wrong{};
    subject.reset();
    co_await subject.start();
    wrong[0] = subject.count_wrong();
    if (raw_) {
      subject.reset();
      subject.start_on(*raw_);
      raw_->finish();
      wrong[0] += subject.count_wrong();
    }

    const std::size_t blocks = co_await warm_up(subject);
    Times own;
    Times raw;
    ticker_.start();
    for (std::size_t i = 0; i < blocks; ++i) {
      if (raw_) time_raw(subject, *raw_, raw);
      ticker_.excuse();
      co_await time_tutti(subject, own, ticker_);
    }
    ticker_.stop();
    wrong[0] += subject.count_wrong();
    co_await world_.all_reduce(wrong);
    wrong_ += wrong[0];
    print_row(operation, own, raw, wrong[0]);
  }

  /// Returns the number of blocks to time, which is the same on all ranks.
  awaitable<std::size_t> warm_up(const Subject& subject) const {
    co_await world_.barrier();
    const auto start = Clock::now();
    for (std::size_t i = 0; i < settings_.warmup; ++i) co_await subject.start();
    const auto each = (Clock::now() - start) / std::max<std::size_t>(settings_.warmup, 1);
    const auto fitting = static_cast<std::size_t>(100ms / std::max<Clock::duration>(each, 5us));
    std::array blocks{
        ((settings_.iterations != 0 ? settings_.iterations : std::max<std::size_t>(fitting, 1)) +
         block_length - 1) /
        block_length};
    co_await world_.broadcast(blocks, 0);
    co_return blocks[0];
  }

  void print_header() const {
    if (world_.rank() != 0) return;
    const char* const mode = settings_.mode == Mode::on ? ", `on` mode" : ", `after` mode";
    const std::string backend = raw_ ? "NCCL " + raw_->version() + mode : "host";
    std::printf("# %s, float32, out of place, ranks: %d, backend: %s\n", settings_.subject.c_str(),
                world_.size(), backend.c_str());
    std::printf("# Medians on rank 0, in microseconds; bandwidths in GB/s, of the awaited time.\n");
    std::printf("#%11s %10s %8s %8s %10s %8s %7s", "size(B)", "awaited", "algbw", "busbw",
                "pipelined", "enqueue", "#wrong");
    if (raw_)
      std::printf(" | %10s %10s %8s | %8s %8s", "raw", "pipelined", "enqueue", "extra", "enq/raw");
    std::printf("\n");
  }

  void print_row(const Operation& operation, Times& own, Times& raw, std::uint64_t wrong) const {
    if (world_.rank() != 0) return;
    const double bandwidth = static_cast<double>(operation.bytes()) / own.awaited.median() / 1e3;
    std::printf("%12zu %10.2f %8.2f %8.2f %10.2f %8.2f %7llu", operation.bytes(),
                own.awaited.median(), bandwidth, bandwidth * operation.bus_factor(),
                own.pipelined.median(), own.enqueue.median(),
                static_cast<unsigned long long>(wrong));
    if (raw_) {
      std::printf(" | %10.2f %10.2f %8.2f | %+8.2f %8.2f", raw.awaited.median(),
                  raw.pipelined.median(), raw.enqueue.median(),
                  own.awaited.median() - raw.awaited.median(),
                  own.enqueue.median() / raw.enqueue.median());
    }
    std::printf("\n");
    std::fflush(stdout);
  }

  void print_footer() {
    if (world_.rank() != 0) return;
    Samples& late = ticker_.lateness;
    std::printf(
        "# A 1 ms timer on the loop fired %zu times, late by: median %.0f, p99 %.0f, most %.0f "
        "us\n",
        late.size(), late.median(), late.quantile(0.99), late.quantile(1));
    std::printf("# Wrong values: %llu %s\n", static_cast<unsigned long long>(wrong_),
                wrong_ == 0 ? "OK" : "FAILED");
  }

  const Settings& settings_;
  tutti::Group world_;
  Ticker ticker_;
  tutti::Options options_;
  std::unique_ptr<RawNccl> raw_;
  std::uint64_t wrong_ = 0;
};

awaitable<void> job(tutti::Engine& engine, const Settings& settings) {
  const tutti::Group world = co_await engine.join({.device = settings.device()});
  Sweep sweep(settings, world, engine.get_executor());
  co_await sweep.run();
}

}  // namespace

int run_sweep(const Settings& settings) {
  return tutti::run([&](tutti::Engine& engine) { return job(engine, settings); });
}

}  // namespace bench
