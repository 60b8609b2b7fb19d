#include "soak/exercise.hpp"

#include "bench/calls.hpp"
#include "bench/pattern.hpp"
#include "core/util/text.hpp"

namespace soak {
namespace {

using namespace std::chrono_literals;
using tutti::core::Clock;

constexpr int max_size_bits = 20;
/// The largest block of an uneven operation is half as large again as the mean.
constexpr std::size_t room = std::size_t{4} << max_size_bits;

std::size_t bytes_out(const bench::Operation& operation) {
  return operation.out_count() * size_of(operation.type);
}

}  // namespace

Exercise::Lane::Lane(test::Gpu* gpu) : in(gpu, room), out(gpu, room) {}

Exercise::Exercise(Board& board, test::Gpu* gpu) : board_(board), gpu_(gpu) {
  while (lanes_.size() < lanes) lanes_.emplace_back(gpu);
}

tutti::Work Exercise::start(const tutti::Group& group, Lane& lane, tutti::Timeout timeout,
                            bool as_batch) {
  check_untouched(lane);
  const bench::Operation& operation = lane.operation;
  test::Bytes input(operation.in_count() * size_of(operation.type));
  bench::fill_input(operation, lane.seed, input);
  lane.in.write(input);
  const bool sends_out =
      operation.kind == bench::Kind::broadcast && operation.root == operation.rank;
  lane.out.write(sends_out ? input : test::Bytes(bytes_out(operation), bench::poison));

  const std::vector<std::size_t> counts = operation.counts();
  const bench::Arguments arguments{lane.in.buffer(operation.type, 0, operation.in_count()),
                                   lane.out.buffer(operation.type, 0, operation.out_count()),
                                   {counts}};
  lane.timeout = timeout.value_or({});
  lane.began = Clock::now();
  tutti::Work work;
  if (as_batch) {
    const tutti::Batch batch = group.batch();
    bench::add_call(batch, operation, arguments, {.op = operation.op});
    work = batch.start({.timeout = timeout});
  } else {
    work = bench::start_call(group, operation, arguments, {.op = operation.op, .timeout = timeout});
  }
  lane.count_wrong = {};
  note_start(lane, work);
  return work;
}

void Exercise::note_start(Lane& lane, const tutti::Work& work) {
  lane.ends = std::make_shared<int>(0);
  work.wait([ends = lane.ends](const tutti::Error&) { ++*ends; });
}

asio::awaitable<void> Exercise::use_symmetric_memory(tutti::Group group) {
  const tutti::Buffer memory =
      co_await group.allocate_symmetric(2 * lanes * room, tutti::DataType::uint8);
  symmetric_memory_ = memory;
  symmetric_group_ = group;
  for (std::size_t start = 0; Lane& lane : lanes_) {
    lane.in = {*gpu_, memory.part(start, room)};
    lane.out = {*gpu_, memory.part(start + room, room)};
    lane.sealed_bytes = 0;
    start += 2 * room;
  }
}

void Exercise::seal_symmetric_memory() {
  if (!symmetric_group_) return;
  const test::Bytes poison(2 * lanes * room, bench::poison);
  if (sealed_memory_.count() != 0) {
    test::Bytes found(poison.size());
    test::Block(*gpu_, sealed_memory_).read(found);
    if (found != poison) board_.violate("symmetric memory was written after a recovery");
  }
  sealed_memory_ = symmetric_memory_;
  symmetric_group_ = {};
  test::Block(*gpu_, sealed_memory_).write(poison);
}

tutti::Work Exercise::start_sum(const tutti::Group& group, std::size_t count,
                                tutti::Timeout timeout) {
  Lane& lane = lanes_.front();
  lane.operation = bench::Operation::of_floats(bench::Kind::all_reduce, count * sizeof(float),
                                               group.rank(), group.size());
  lane.seed = static_cast<unsigned>(count / 2);
  return start(group, lane, timeout, false);
}

asio::awaitable<void> Exercise::step(tutti::Group group, Random& random) {
  std::vector<tutti::Work> works;
  for (int left = 1 + below(random, lanes); left != 0; --left) {
    Lane& lane = lanes_[works.size()];
    bench::Operation& operation = lane.operation = {};
    operation.kind =
        static_cast<bench::Kind>(below(random, static_cast<int>(bench::Kind::scatter_v) + 1));
    operation.rank = group.rank();
    operation.size = group.size();
    operation.root = below(random, group.size());
    // All but the 8-bit floats, which not every GPU reduces.
    operation.type = bench::types().at(static_cast<std::size_t>(below(random, 10))).second;
    operation.op =
        bench::reduces(operation.kind) ? static_cast<tutti::Op>(below(random, 5)) : tutti::Op::sum;
    const int bits = below(random, max_size_bits + 1);
    operation.resize(static_cast<std::size_t>(below(random, 1 << bits)) + (std::size_t{1} << bits));
    lane.seed = static_cast<unsigned>(random());
    works.push_back(start(group, lane, patience, below(random, 4) == 0));
  }
  tutti::Error first;
  for (std::size_t lane = 0; lane < works.size(); ++lane) {
    const tutti::Error error = co_await finish(works[lane], lane);
    if (!first) first = error;
  }
  if (first) throw tutti::Error(first);
}

asio::awaitable<tutti::Error> Exercise::finish(const tutti::Work& work, std::size_t lane) {
  Lane& own = lanes_[lane];
  const auto outcome = co_await work.wait(asio::as_tuple(asio::deferred));
  const tutti::Error& error = std::get<0>(outcome);
  check_time("an operation", own.began, own.timeout);
  if (!error) {
    test::Bytes output(bytes_out(own.operation));
    own.out.read(output);
    const std::uint64_t wrong = own.count_wrong
                                    ? own.count_wrong(output)
                                    : bench::count_wrong(own.operation, own.seed, output);
    if (wrong != 0 && !may_be_spoilt()) {
      board_.violate(tutti::core::format("operation #{} succeeded with {} wrong elements",
                                         work.number(), wrong));
    }
    ++board_.operations;
  } else if (!error.buffers_released()) {
    // NCCL sleeps between its tries to connect, and hears of no abort meanwhile.
    ++board_.late_releases;
    asio::steady_timer timer(co_await asio::this_coro::executor);
    for (const auto until = Clock::now() + 10s; !work.released() && Clock::now() < until;) {
      timer.expires_after(1ms);
      co_await timer.async_wait();
    }
    if (!board_.on_gpu || !work.released()) {
      board_.violate(tutti::core::format("a work kept its buffers: {}", error.what()));
    }
  }
  seal(own);
  // Another thread may have ended the work, and be about to post the other wait's handler.
  const auto executor = co_await asio::this_coro::executor;
  for (const auto until = Clock::now() + patience; *own.ends == 0 && Clock::now() < until;) {
    co_await asio::post(executor, asio::deferred);
  }
  if (*own.ends != 1) board_.violate(tutti::core::format("a wait ended {} times", *own.ends));
  co_return error;
}

// The GPU may use a dropped work's memory a little longer.
void Exercise::note_dropped() {
  if (!board_.on_gpu) seal(lanes_.front());
}

// The input too, so that a peer that still reads it gets wrong data.
void Exercise::seal(Lane& lane) {
  lane.sealed_bytes = bytes_out(lane.operation);
  lane.out.write(test::Bytes(lane.sealed_bytes, bench::poison));
  lane.in.write(
      test::Bytes(lane.operation.in_count() * size_of(lane.operation.type), bench::poison));
}

void Exercise::check_untouched(Lane& lane) {
  test::Bytes bytes(std::exchange(lane.sealed_bytes, 0));
  lane.out.read(bytes);
  if (bytes != test::Bytes(bytes.size(), bench::poison) && !may_be_spoilt()) {
    board_.violate("a buffer was written after its work had ended");
  }
  if (*lane.ends > 1) board_.violate("a wait ended again");
}

void Exercise::check_untouched() {
  for (Lane& lane : lanes_) check_untouched(lane);
}

void Exercise::check_time(const char* what, tutti::core::TimePoint began,
                          tutti::core::Duration limit) {
  const tutti::core::Duration late = Clock::now() - began - limit;
  if (!is_on_time) return;
  if (late > board_.slack)
    board_.violate(tutti::core::format("{} ended {} after its deadline", what, late));
  for (auto worst = board_.worst_lateness_ns.load();
       late.count() > worst &&
       !board_.worst_lateness_ns.compare_exchange_weak(worst, late.count());) {
  }
}

}  // namespace soak
