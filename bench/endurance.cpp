// Makes many small operations of all kinds, with a split and a recovery after each tenth, and fails
// if the heap is larger after the last tenth than after the first.

#include <array>
#include <deque>
#include <stdexcept>

#include "bench_context.hpp"
#include "catalog.hpp"
#include "core/util/text.hpp"
#include "memory_meter.hpp"
#include "workload.hpp"

namespace bench {
namespace {

class Endurance {
 public:
  explicit Endurance(BenchContext& stage) : stage_(stage), world_(stage.world) { make_subjects(); }

  asio::awaitable<void> run() {
    double first = 0;
    double last = 0;
    for (std::size_t tenth = 1; tenth <= 10; ++tenth) {
      while (operations_ < stage_.settings.iterations * tenth / 10) co_await round();
      co_await regroup();
      co_await world_.barrier();
      last = heap_in_use();
      if (tenth == 1) first = last;
      const std::string after = tutti::core::format(" after {} operations", operations_);
      stage_.report.add({"heap" + after, last, "KiB"});
      stage_.report.add({"resident" + after, resident_memory(), "KiB"});
    }
    stage_.report.conclude(last > first + allowance
                               ? tutti::core::format("the heap of rank {} has grown by {} KiB",
                                                     world_.rank(), last - first)
                               : "");
  }

 private:
  /// In KiB. A pool grows when timing first puts more in flight.
  static constexpr double allowance = 256;

  void make_subjects() {
    subjects_.clear();
    for (int kind = 0; kind <= static_cast<int>(Kind::sendrecv); ++kind) {
      subjects_.emplace_back(
          world_, Operation::of_floats(static_cast<Kind>(kind), 1024, world_.rank(), world_.size()),
          stage_.options, Workload::Shape{.in_place = static_cast<Kind>(kind) == Kind::broadcast});
    }
  }

  asio::awaitable<void> round() {
    const bool checks = rounds_ % 100 == 0;
    for (Workload& subject : subjects_) {
      if (checks) subject.reset();
      if (rounds_ % 3 == 0) {
        subject.start().detach();
      } else {
        co_await subject.start();
      }
    }
    co_await world_.flush();
    for (const Workload& subject : subjects_) {
      if (checks && subject.count_wrong() != 0) throw std::runtime_error("some results were wrong");
    }
    co_await pass_a_note();
    operations_ += subjects_.size() + 2;
    ++rounds_;
  }

  /// With a tag that is never used again, and a receive that is withdrawn.
  asio::awaitable<void> pass_a_note() {
    const int size = world_.size();
    const auto tag = static_cast<int>(rounds_ % 1000000000 * 2);
    const std::array sent{tag};
    std::array got{-1};
    std::ignore = world_.recv(got, tutti::any_peer, {.tag = tag + 1});
    const tutti::Work send = world_.send(sent, (world_.rank() + 1) % size, {.tag = tag});
    co_await world_.recv(got, (world_.rank() + size - 1) % size, {.tag = tag});
    co_await send.wait();
    if (got != sent) throw std::runtime_error("a message was wrong");
  }

  asio::awaitable<void> regroup() {
    const tutti::Group part = co_await world_.split(0, 0);
    co_await part.barrier();
    co_await reclaim(part);
    const tutti::Group old = world_;
    world_ = co_await old.recover();
    make_subjects();
    co_await reclaim(old);  // Or the next sample would race the thread that frees it.
  }

  static asio::awaitable<void> reclaim(tutti::Group group) {
    const tutti::ShutdownReport report = co_await group.shutdown(std::chrono::seconds(30));
    if (!report.reclaimed())
      throw std::runtime_error("a group was not freed: " + report.obstacle());
  }

  BenchContext& stage_;
  tutti::Group world_;
  std::deque<Workload> subjects_;
  std::size_t rounds_ = 0;
  std::size_t operations_ = 0;
};

asio::awaitable<void> endure(BenchContext& stage) {
  Endurance endurance(stage);
  co_await endurance.run();
}

}  // namespace

int run_endurance(const Settings& settings) { return run_on_stage(settings, endure); }

}  // namespace bench
