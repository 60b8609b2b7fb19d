// Makes an engine, joins, works, and shuts down or aborts, again and again. It times those steps,
// and fails if the process is left with more than it had after the first cycle of each kind, in
// which CUDA and NCCL load what they keep for good.
//
// After some cycles and not after others, 32 MiB more is in use outside CUDA's pools; the cause is
// unknown. So the GPU's memory counts as the least over several cycles, which a leak still raises.

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <thread>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "core/util/text.hpp"
#include "memory_meter.hpp"
#include "workload.hpp"

namespace bench {
namespace {

struct Holdings {
  std::ptrdiff_t threads = 0;
  std::ptrdiff_t descriptors = 0;
  std::size_t gpu_bytes = 0;
  double resident = 0;  ///< In MiB.

  [[nodiscard]] bool exceed(const Holdings& start) const {
    return threads > start.threads || descriptors > start.descriptors ||
           gpu_bytes > start.gpu_bytes;
  }
};

double mebibytes(std::size_t bytes) { return static_cast<double>(bytes) / 1048576; }

class Cycles {
 public:
  explicit Cycles(const Settings& settings)
      : settings_(settings), side_(side_engine_.join().sync()) {}

  void run() {
    const Holdings start = look_over_cycles();
    Report report(settings_, side_.rank(), side_.size(), describe_machine(settings_));
    joins_ = shutdowns_ = aborts_ = {};
    for (std::size_t i = 1; i <= settings_.iterations; ++i) {
      cycle(i % 2 == 0);
      if (on_gpu() && i % 20 == 0) tell_gpu_memory(report, i);
    }
    report.add("join", joins_, true);
    report.add("shutdown, until all is freed", shutdowns_, true);
    report.add("abort and shutdown, until all is freed", aborts_, true);
    const Holdings end = look_over_cycles(start.threads);
    for (const auto& [when, held] : {std::pair{" at the start", start}, {" at the end", end}}) {
      report.add({std::string("threads") + when, static_cast<double>(held.threads), ""});
      report.add({std::string("descriptors") + when, static_cast<double>(held.descriptors), ""});
      report.add({std::string("resident memory") + when, held.resident, "MiB"});
      if (on_gpu())
        report.add({std::string("GPU memory") + when, mebibytes(held.gpu_bytes), "MiB"});
    }
    side_engine_.shutdown(patience).sync();
    report.conclude(end.exceed(start)
                        ? tutti::core::format("rank {} holds more than at the start", side_.rank())
                        : "");
  }

 private:
  static constexpr auto patience = std::chrono::seconds(30);

  [[nodiscard]] bool on_gpu() const { return settings_.backend == Backend::nccl; }

  /// Threads that nobody joins take a moment to go.
  [[nodiscard]] Holdings look(std::ptrdiff_t max_threads = PTRDIFF_MAX) const {
    const auto count = [](const char* folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    side_.barrier().sync();
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    for (const auto until = Clock::now() + patience;
         count("/proc/self/task") > max_threads && Clock::now() < until;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    const Holdings held{count("/proc/self/task"), count("/proc/self/fd"),
                        on_gpu() ? gpu_memory_in_use() : 0, process_memory("VmRSS:") / 1024};
    side_.barrier().sync();
    return held;
  }

  Holdings look_over_cycles(std::ptrdiff_t max_threads = PTRDIFF_MAX) {
    cycle(false);
    cycle(true);
    Holdings held = look(max_threads);
    for (int i = 0; on_gpu() && i < 10; ++i) {
      cycle(i % 2 != 0);
      held.gpu_bytes = std::min(held.gpu_bytes, look().gpu_bytes);
    }
    return held;
  }

  /// So that a leak can be told from a pool that has grown once.
  void tell_gpu_memory(Report& report, std::size_t cycles) const {
    const std::string after = tutti::core::format(" after {} cycles", cycles);
    const std::size_t in_use = look().gpu_bytes;
    std::array pooled{gpu_memory_in_pools()};
    side_.all_reduce(pooled).sync();
    report.add({"GPU memory" + after, mebibytes(in_use), "MiB"});
    report.add({"of that, in CUDA's pools" + after, mebibytes(pooled[0]), "MiB"});
  }

  void cycle(bool aborts) {
    tutti::Engine engine(tutti::own_thread, {.trace_directory = "off"});
    auto began = Clock::now();
    const tutti::Group world = engine.join({.device = settings_.device()}).sync();
    joins_.add(Clock::now() - began);
    if (on_gpu() && !stream_) stream_ = open_gpu(world.device());
    Operation operation = Operation::of_floats(Kind::all_reduce, 65536, world.rank(), world.size());
    operation.type = tutti::DataType::bfloat16;
    const Workload::Shape shape{.wide = true};
    std::optional<Workload> subject;
    subject.emplace(
        world, operation, tutti::Options{.on = stream_}, shape,
        on_gpu() ? world.allocate(Workload::room_for(operation, shape), operation.type).sync()
                 : tutti::Buffer());
    const tutti::Plan plan = on_gpu() ? subject->batch().plan().sync() : tutti::Plan();
    for (const bool planned : {false, on_gpu()}) {
      subject->reset();
      (planned ? plan.start() : subject->start()).sync();
      if (subject->count_wrong() != 0) throw std::runtime_error("some results were wrong");
    }
    side_.barrier().sync();

    if (aborts && world.rank() == 0) subject->start().detach();  // With a peer, it is stuck.
    began = Clock::now();
    if (aborts) engine.abort("on purpose");
    const tutti::ShutdownReport outcome = engine.shutdown(patience).sync();
    (aborts ? aborts_ : shutdowns_).add(Clock::now() - began);
    if (!outcome.reclaimed())
      throw std::runtime_error("the shutdown did not finish: " + outcome.obstacle());
  }

  const Settings& settings_;
  tutti::Engine side_engine_{tutti::own_thread};
  tutti::Group side_;  ///< Keeps the ranks in step.
  tutti::Stream stream_;
  Samples joins_;
  Samples shutdowns_;
  Samples aborts_;
};

}  // namespace

int run_cycles(const Settings& settings) {
  Cycles(settings).run();
  return 0;
}

}  // namespace bench
