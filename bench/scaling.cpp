// Times some loads, and measures their memory, at a usual amount and at ten times that. Each trial
// has a new engine, so that none gains from the pools of another.

#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>
#include <vector>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "core/util/text.hpp"
#include "memory_meter.hpp"
#include "workload.hpp"

namespace bench {
namespace {

struct Cost {
  double milliseconds = 0;
  double kibibytes = 0;  ///< Beyond the caller's buffers.
};

class CostMeter {
 public:
  [[nodiscard]] Cost read() const {
    return {microseconds(Clock::now() - began_) / 1000, memory_.peak()};
  }

 private:
  MemoryMeter memory_;
  Clock::time_point began_ = Clock::now();
};

Operation sum_of(const tutti::Group& group, std::size_t bytes) {
  return Operation::of_floats(Kind::all_reduce, bytes, group.rank(), group.size());
}

void require_right(const Workload& subject) {
  if (subject.count_wrong() != 0) throw std::runtime_error("some results were wrong");
}

asio::awaitable<Cost> sum_mebibytes(tutti::Group world, std::size_t amount) {
  Workload subject(world, sum_of(world, amount << 20U));
  subject.reset();
  co_await world.barrier();
  const CostMeter meter;
  for (int i = 0; i < 5; ++i) co_await subject.start();
  const Cost cost = meter.read();
  require_right(subject);
  co_return cost;
}

/// Makes them, has all work at once and then each alone, and shuts them down.
asio::awaitable<Cost> use_groups(tutti::Group world, std::size_t amount) {
  const CostMeter meter;
  std::vector<tutti::Group> groups;
  std::deque<Workload> subjects;
  while (groups.size() < amount) {
    const tutti::Group group = co_await world.split(0, 0);
    groups.push_back(group);
    subjects.emplace_back(group, sum_of(group, 8)).reset();
  }
  for (int i = 0; i < 20; ++i) {
    for (const Workload& subject : subjects) subject.start().detach();
    for (const tutti::Group& group : groups) co_await group.flush();
    for (const Workload& subject : subjects) co_await subject.start();
  }
  std::ranges::for_each(subjects, require_right);
  for (const tutti::Group& group : groups) co_await group.shutdown(std::chrono::seconds(30));
  co_return meter.read();
}

/// Starts all splits before it awaits one, and so with the shutdowns, each behind a sum.
asio::awaitable<Cost> queue_groups(tutti::Group world, std::size_t amount) {
  const CostMeter meter;
  std::vector<tutti::BasicWork<tutti::Group>> splits;
  while (splits.size() < amount) splits.push_back(world.split(0, 0));
  std::vector<tutti::Group> groups;
  groups.reserve(amount);
  for (auto& split : splits) groups.push_back(co_await std::move(split));
  std::deque<Workload> subjects;
  std::vector<tutti::BasicWork<tutti::ShutdownReport>> shutdowns;
  for (const tutti::Group& group : groups) {
    subjects.emplace_back(group, sum_of(group, 8)).reset();
    subjects.back().start().detach();
    shutdowns.push_back(group.shutdown(std::chrono::seconds(30)));
  }
  for (auto& shutdown : shutdowns) co_await std::move(shutdown);
  std::ranges::for_each(subjects, require_right);
  co_return meter.read();
}

asio::awaitable<Cost> queue_sums(tutti::Group world, std::size_t amount) {
  Workload subject(world, sum_of(world, 8));
  subject.reset();
  co_await subject.start();
  const CostMeter meter;
  std::vector<tutti::Work> works(amount);
  for (tutti::Work& work : works) work = subject.start();
  for (const tutti::Work& work : works) co_await work.wait();
  const Cost cost = meter.read();
  require_right(subject);
  co_return cost;
}

/// On the host, each with its own tag, and sent in the reverse order of their receives.
asio::awaitable<Cost> queue_messages(tutti::Group world, std::size_t amount) {
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  std::vector<int> sent(amount);
  std::vector<int> got(amount, -1);
  co_await world.barrier();
  const CostMeter meter;
  for (std::size_t i = 0; i < amount; ++i) {
    sent[i] = static_cast<int>(i);
    world.recv(std::span(&got[i], 1), previous, {.tag = sent[i]}).detach();
  }
  for (std::size_t i = amount; i-- != 0;) {
    world.send(std::span(&sent[i], 1), next, {.tag = sent[i]}).detach();
  }
  co_await world.flush();
  if (got != sent) throw std::runtime_error("some messages were wrong");
  co_return meter.read();
}

struct Load {
  const char* unit;
  std::size_t on_host;
  std::size_t on_gpu;
  asio::awaitable<Cost> (*run)(tutti::Group, std::size_t);
};

constexpr std::array loads{
    Load{"MiB in an all-reduce", 32, 32, sum_mebibytes}, Load{"groups", 100, 2, use_groups},
    Load{"groups queued", 300, 1, queue_groups}, Load{"all-reduces queued", 5000, 5000, queue_sums},
    Load{"host messages queued", 3000, 3000, queue_messages}};

asio::awaitable<Cost> try_load(const BenchContext& stage, const Load& load, std::size_t amount) {
  tutti::Engine engine(stage.engine.get_executor(), {.trace_directory = "off"});
  const tutti::Group world = co_await engine.join({.device = stage.settings.device()});
  const Cost cost = co_await load.run(world, amount);
  co_await world.barrier();
  co_await engine.shutdown(std::chrono::seconds(30));
  co_return cost;
}

asio::awaitable<void> measure_scaling(BenchContext& stage) {
  for (const Load& load : loads) {
    const std::size_t usual = stage.stream ? load.on_gpu : load.on_host;
    std::array<Samples, 2> times;
    std::array<Samples, 2> memory;
    for (std::size_t trial = 0; trial < 2 * stage.settings.repeats; ++trial) {
      const Cost cost = co_await try_load(stage, load, trial % 2 == 0 ? usual : 10 * usual);
      times.at(trial % 2).add(cost.milliseconds);
      memory.at(trial % 2).add(cost.kibibytes);
    }
    const auto tell = [&](const char* what, std::array<Samples, 2>& pair, const char* unit) {
      stage.report.add(
          {tutti::core::format("{}, {} {}", what, usual, load.unit), pair[0].median(), unit});
      stage.report.add(
          {tutti::core::format("{}, {} {}", what, 10 * usual, load.unit), pair[1].median(), unit});
    };
    tell("time", times, "ms");
    tell("memory", memory, "KiB");
  }
  stage.report.conclude();
}

}  // namespace

int run_scaling(const Settings& settings) { return run_on_stage(settings, measure_scaling); }

}  // namespace bench
