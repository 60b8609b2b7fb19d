// The operations of a group and of a batch, on three ranks.

#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "check.hpp"

namespace user {
namespace {

void finish(tutti::Work work) { work.sync(); }
void finish(const tutti::Batch& batch) { batch.start().sync(); }

/// `on` is a group or a batch, and `rest` the arguments that have defaults.
template <class Target, class... Rest>
void even_blocks(int rank, const Target& on, const Rest&... rest) {
  const Ints mine{rank + 1};
  const Ints row{rank, rank + 10, rank + 20};
  Ints one = mine;
  Ints three(3);
  finish(on.all_reduce(one, rest...));
  expect(one[0] == 6);
  finish(on.all_reduce(row, three, rest...));
  expect(three == Ints{3, 33, 63});
  one = mine;
  finish(on.broadcast(one, 1, rest...));
  expect(one[0] == 2);
  finish(on.reduce(mine, one, 2, rest...));
  expect(rank != 2 || one[0] == 6);
  finish(on.all_gather(mine, three, rest...));
  expect(three == Ints{1, 2, 3});
  finish(on.reduce_scatter(row, one, rest...));
  expect(one[0] == 3 + (30 * rank));
  finish(on.all_to_all(row, three, rest...));
  expect(three == Ints{10 * rank, (10 * rank) + 1, (10 * rank) + 2});
  finish(on.gather(mine, three, 1, rest...));
  expect(rank != 1 || three == Ints{1, 2, 3});
  finish(on.scatter(row, one, 2, rest...));
  expect(one[0] == 2 + (10 * rank));
  finish(on.barrier(rest...));
  if (rank == 0) finish(on.send(row, 1, rest...));
  if (rank == 1) finish(on.recv(three, 0, rest...));
  expect(rank != 1 || three == Ints{0, 10, 20});
}

template <class Target, class... Rest>
void uneven_blocks(int rank, const Target& on, const Rest&... rest) {
  const auto count = static_cast<std::size_t>(rank) + 1;
  const std::array<std::size_t, 3> counts{1, 2, 3};
  const std::array<std::size_t, 3> backward{5, 3, 0};
  const std::array from_each{count, count, count};
  const Ints mine(count, rank);
  const Ints blocks{0, 1, 1, 2, 2, 2};
  Ints all(6);
  Ints own(count);
  Ints arrived(3 * count);
  finish(on.all_gather_v(mine, all, {counts}, rest...));
  expect(all == blocks);
  finish(on.reduce_scatter_v(blocks, {.counts = counts}, own, rest...));
  expect(own == Ints(count, 3 * rank));
  finish(on.all_to_all_v(blocks, {counts}, arrived, {from_each}, rest...));
  expect(arrived == Ints(3 * count, rank));
  finish(on.gather_v(mine, all, tutti::Layout{counts, backward}, 1, rest...));
  expect(rank != 1 || all == Ints{2, 2, 2, 1, 1, 0});
  finish(on.scatter_v(blocks, {.counts = counts, .offsets = backward}, own, 1, rest...));
  expect(own == std::vector<Ints>{{2}, {2, 2}, {0, 1, 1}}[count - 1]);
}

template <class... Rest>
void all_operations(const tutti::Group& group, const Rest&... rest) {
  const tutti::Batch batch = group.batch();
  even_blocks(group.rank(), group, rest...);
  even_blocks(group.rank(), batch, rest...);
  uneven_blocks(group.rank(), group, rest...);
  uneven_blocks(group.rank(), batch, rest...);
  const Ints others{(group.rank() + 1) % 3, (group.rank() + 2) % 3};
  group.connect(rest...).sync();
  group.connect(others, rest...).sync();
  group.flush(rest...).sync();
}

void reductions(const tutti::Group& group) {
  const auto reduced = [&](const tutti::Options& options) {
    std::array value{1 << group.rank()};
    group.all_reduce(value, options).sync();
    return value[0];
  };
  expect(reduced({.op = tutti::Op::sum}) == 7 && reduced({.op = tutti::Op::prod}) == 8);
  expect(reduced({.op = tutti::Op::min}) == 1 && reduced({.op = tutti::Op::max}) == 4);
  expect(reduced({.op = tutti::Op::avg, .timeout = ample, .label = "mean"}) == 2);
  expect(reduced({.op = tutti::Op::premul_sum, .scale = group.rank() + 1.0}) == 17);
  std::array narrow{tutti::BFloat16(group.rank() == 0 ? 256.0F : 1.0F)};
  group.all_reduce(narrow, {.wide = true}).sync();
  expect(static_cast<float>(narrow[0]) == 258);
}

void in_place(const tutti::Group& group) {
  const auto rank = static_cast<std::size_t>(group.rank());
  Ints all(3, group.rank());
  const std::span block = std::span(all).subspan(rank, 1);
  group.all_gather(block, all).sync();
  group.all_reduce(all, {}).sync();
  group.all_reduce(all, all).sync();
  expect(all == Ints{0, 9, 18});
  group.all_to_all(all, all).sync();
  group.reduce_scatter(all, block).sync();
  expect(block[0] == 27);
  (rank == 0 ? group.gather(block, all, 0) : group.gather(block, {}, 0)).sync();
  (rank == 0 ? group.reduce(all, all, 0) : group.reduce(all, {}, 0)).sync();
  (rank == 0 ? group.scatter(all, block, 0) : group.scatter({}, block, 0)).sync();
  expect(block[0] == std::array{54, 72, 63}[rank]);
}

void messages(const tutti::Group& group) {
  const int next = (group.rank() + 1) % 3;
  const int previous = (group.rank() + 2) % 3;
  const Ints out{group.rank(), 7};
  Ints in(3);
  const tutti::Work work = group.recv(in, tutti::any_peer, {.tag = 5});
  group.send(out, next, {.tag = 5}).sync();
  work.sync();
  const tutti::Received received = work.received();
  expect(received.peer == previous && received.tag == 5 && received.count == 2);
  expect(in[0] == previous && in[1] == 7 && work.done() && work.released());

  in.assign(2, -1);
  group.batch().send(out, previous).recv(in, next).start({.timeout = ample}).sync();
  expect(in == Ints{next, 7});
  tutti::Batch batch = group.batch();
  batch.all_reduce(in, {.op = tutti::Op::max});
  const tutti::Batch moved = std::move(batch);
  moved.start({.label = "moved"}, Where::current()).sync();
  expect(in == Ints{2, 7});

  const auto kept = std::make_shared<Ints>(1, 1);
  group.all_reduce(tutti::Buffer(*kept).owned_by(kept)).detach();
  group.flush().sync();
  expect(kept->front() == 3);
}

void splits(const tutti::Group& group) {
  const int rank = group.rank();
  const tutti::Group pair = group.split(rank == 1 ? tutti::no_color : 4, -rank).sync();
  expect(static_cast<bool>(pair) == (rank != 1));
  if (pair) {
    expect(pair.size() == 2 && pair.rank() == (rank == 0 ? 1 : 0) && pair.world_rank(0) == 2);
    expect(pair.local_rank() == group.local_rank() && pair.device() == tutti::no_gpu);
    expect(static_cast<bool>(thrown_by([&] { static_cast<void>(pair.world_rank(2)); })));
  }
  const tutti::Group alone = group.split(rank, 0, {.name = "alone"}, Where::current()).sync();
  const tutti::Work first = alone.barrier();
  const tutti::Work second = alone.barrier();
  second.sync();
  first.sync();
  expect(alone.size() == 1 && first.number() == 1 && second.number() == 2);
}

}  // namespace

void check_operations() {
  const World world(3, patient);
  expect(world.size() == 3 && world[2].rank() == 2 && world[2].size() == 3);
  on_threads(world, [](const tutti::Group& group) {
    all_operations(group);
    all_operations(group, tutti::Options{});
    all_operations(group, tutti::Options{}, Where::current());
    reductions(group);
    in_place(group);
    messages(group);
    splits(group);
  });
}

}  // namespace user
