#include "host/algorithms/two_levels.hpp"

#include <algorithm>
#include <utility>

#include "core/ops/scalar.hpp"
#include "host/algorithms/algorithms.hpp"
#include "host/reduce/reduction.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::host {
namespace {

using core::Block;
using core::BufferArg;
using core::Call;
using core::Kind;

/// Large enough to amortise the latency of a stripe's rounds between machines.
constexpr std::size_t stripe_bytes = std::size_t{4} << 20U;
/// A smaller slice is not worth the messages of another lane.
constexpr std::size_t min_slice_bytes = std::size_t{128} << 10U;
/// How many elements a rank converts or copies before it yields to the event loop.
constexpr std::size_t elements_per_round = std::size_t{32} << 10U;

template <class Byte>
BufferArg<Byte> one_block(Byte* data, std::size_t count) {
  return {data, count, count};
}
template <class Byte>
BufferArg<Byte> equal_blocks(Byte* data, std::size_t each, int ranks) {
  return {data, each * index(ranks), each};
}
template <class Byte>
BufferArg<Byte> sliced(Byte* data, std::size_t count) {
  return {.data = data, .count = count, .layout = 0};
}

/// A call that reduces the partial results of `call`.
Call on_partials(const Call& call, Kind kind) {
  return {.kind = kind, .type = wide_type(call.type), .op = call.op == Op::avg ? Op::sum : call.op};
}

}  // namespace

TwoLevels::TwoLevels(RoundBuilder& rounds, const Topology& topology, RegionCollective& local)
    : rounds_(rounds),
      topology_(topology),
      place_(topology.place_of(rounds.rank)),
      local_(local),
      lane_(topology, rounds.rank),
      slices_(topology.ranks_on(place_.machine).size()) {}

Schedule TwoLevels::begin(LinkProgram& flat) {
  const Call& call = *rounds_.call;
  // An average of integers accumulates in a type that no call can have.
  const bool may_regroup =
      !rounds_.keeps_rank_order() && (call.op != Op::avg || core::is_float(call.type));
  if (call.kind == Kind::barrier) return barrier(*this);
  if (call.kind == Kind::broadcast) return broadcast(*this);
  if ((call.kind == Kind::all_reduce || call.kind == Kind::reduce) && may_regroup)
    return reduce(*this);
  if (topology_.is_even()) {
    if (call.kind == Kind::all_gather || call.kind == Kind::split) return all_gather(*this);
    if (call.kind == Kind::reduce_scatter && may_regroup) return reduce_scatter(*this);
  }
  flat_ = &flat;
  return over_links(*this);
}

void TwoLevels::begin_local(const Call& call) { local_.begin(local_call_ = call); }

void TwoLevels::begin_local_on_slices(const Call& call) {
  local_.begin(local_call_ = call, slices_, slices_.front().count);
}

void TwoLevels::begin_handing_out(Call slice, const BufferArg<std::byte>& whole) {
  const Call& call = *rounds_.call;
  const Topology::Place root = topology_.place_of(call.peer);
  if (call.kind == Kind::reduce && root.machine != place_.machine)
    return begin_local({.kind = Kind::barrier});
  slice.kind = call.kind == Kind::reduce ? Kind::gather_v : Kind::all_gather_v;
  slice.peer = root.local_rank;
  slice.out = whole;
  begin_local_on_slices(slice);
}

// Several lanes share the work of the network, and above all its encryption, among several cores.
Block TwoLevels::cut_slices(std::size_t count, std::size_t width) {
  const std::size_t lanes =
      std::clamp<std::size_t>(count * width / min_slice_bytes, 1, index(topology_.fewest_ranks()));
  lanes_ = static_cast<int>(lanes);
  const std::size_t each = (count + lanes - 1) / lanes;
  for (std::size_t offset = 0; Block& slice : slices_) {
    slice = {offset, piece_at(offset, each, count)};
    offset += slice.count;
  }
  return slices_[index(place_.local_rank)];
}

std::size_t TwoLevels::rank_in_lane_order(std::size_t position) const {
  const int place = static_cast<int>(position);
  return index(topology_.rank_at({place % topology_.machines(), place / topology_.machines()}));
}

Schedule TwoLevels::barrier(TwoLevels& self) {
  self.begin_local({.kind = Kind::barrier});
  while (self.local_.next()) co_await RoundBuilder::exchange();
  if (self.place_.local_rank == 0) {
    self.lane_.begin(self.rounds_, {.kind = Kind::barrier});
    while (self.lane_.next(self.rounds_)) co_await RoundBuilder::exchange();
  }
  self.begin_local({.kind = Kind::barrier});
  while (self.local_.next()) co_await RoundBuilder::exchange();
}

Schedule TwoLevels::broadcast(TwoLevels& self) {
  const Call& call = *self.rounds_.call;
  const Topology::Place root = self.topology_.place_of(call.peer);
  const bool has_root = root.machine == self.place_.machine;
  const std::size_t width = size_of(call.type);
  const auto broadcast_of = [&](std::byte* data, std::size_t count, int from) {
    return Call{.kind = Kind::broadcast,
                .type = call.type,
                .peer = from,
                .in = one_block<const std::byte>(data, count),
                .out = one_block(data, count)};
  };
  const Call barrier{.kind = Kind::barrier};
  const Block own = self.cut_slices(call.out.count, width);
  std::byte* const slice = call.out.data + (own.offset * width);

  self.begin_local(has_root ? broadcast_of(call.out.data, call.out.count, root.local_rank)
                            : barrier);
  while (self.local_.next()) co_await RoundBuilder::exchange();
  if (self.has_slice()) {
    self.lane_.begin(self.rounds_, broadcast_of(slice, own.count, root.machine));
    while (self.lane_.next(self.rounds_)) co_await RoundBuilder::exchange();
  }
  if (has_root) {
    self.begin_local(barrier);  // Only the lanes know that all machines have made the same call.
  } else {
    self.begin_local_on_slices({.kind = Kind::all_gather_v,
                                .type = call.type,
                                .in = one_block<const std::byte>(slice, own.count),
                                .out = sliced(call.out.data, call.out.count)});
  }
  while (self.local_.next()) co_await RoundBuilder::exchange();
}

Schedule TwoLevels::reduce(TwoLevels& self) {
  RoundBuilder& r = self.rounds_;
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const std::size_t wide = size_of(wide_type(call.type));
  const bool converts = wide != width || call.op == Op::avg;
  const bool in_output = gets_result(r, r.rank) && !converts;
  const bool converts_back = gets_result(r, r.rank) && converts;

  for (std::size_t start = 0; start == 0 || start < call.in.count; start += stripe_bytes / wide) {
    const std::size_t count = piece_at(start, stripe_bytes / wide, call.in.count);
    const std::byte* const in = call.in.data + (start * width);
    std::byte* const partials =
        in_output ? call.out.data + (start * width) : r.scratch(count * wide);
    const Block own = self.cut_slices(count, wide);
    std::byte* const slice = partials + (own.offset * wide);

    for (std::size_t at = 0; converts && at < count; at += elements_per_round) {
      if (at != 0) co_await RoundBuilder::exchange();
      widen(call.type, call.op, r.size, in + (at * width), partials + (at * wide),
            piece_at(at, elements_per_round, count));
    }
    Call part = on_partials(call, Kind::reduce_scatter_v);
    part.in = sliced<const std::byte>(converts ? partials : in, count);
    part.out = one_block(slice, own.count);
    self.begin_local_on_slices(part);
    while (self.local_.next()) co_await RoundBuilder::exchange();

    part.kind = call.kind;
    part.peer = self.topology_.place_of(call.peer).machine;
    part.in = one_block<const std::byte>(slice, own.count);
    if (self.has_slice()) {
      self.lane_.begin(r, part);
      while (self.lane_.next(r)) co_await RoundBuilder::exchange();
    }

    self.begin_handing_out(part, sliced(partials, count));
    while (self.local_.next()) co_await RoundBuilder::exchange();
    for (std::size_t at = 0; converts_back && at < count; at += elements_per_round) {
      if (at != 0) co_await RoundBuilder::exchange();
      finalize(call.type, call.op, r.size, partials + (at * wide),
               call.out.data + ((start + at) * width), piece_at(at, elements_per_round, count));
    }
  }
}

Schedule TwoLevels::all_gather(TwoLevels& self) {
  RoundBuilder& r = self.rounds_;
  const Call& call = *r.call;
  const int machines = self.topology_.machines();
  const std::size_t total = call.in.count * size_of(call.type);
  const std::size_t most = stripe_bytes / index(r.size);

  self.begin_local({.kind = Kind::barrier});
  while (self.local_.next()) co_await RoundBuilder::exchange();
  for (std::size_t start = 0; start == 0 || start < total; start += most) {
    const std::size_t each = piece_at(start, most, total);
    const std::size_t of_lane = each * index(machines);
    std::byte* const blocks = r.scratch(each * index(r.size));
    std::byte* const lanes_blocks = blocks + (of_lane * index(self.place_.local_rank));

    self.lane_.begin(r, {.kind = Kind::all_gather,
                         .in = one_block(call.in.data + start, each),
                         .out = equal_blocks(lanes_blocks, each, machines)});
    while (self.lane_.next(r)) co_await RoundBuilder::exchange();
    self.begin_local({.kind = Kind::all_gather,
                      .in = one_block<const std::byte>(lanes_blocks, of_lane),
                      .out = equal_blocks(blocks, of_lane, r.size / machines)});
    while (self.local_.next()) co_await RoundBuilder::exchange();
    for (std::size_t position = 0; position < index(r.size); ++position) {
      r.copy = {blocks + (position * each),
                call.out.data + (self.rank_in_lane_order(position) * total) + start, each};
      if (each * index(r.size) > max_payload) {
        co_await RoundBuilder::exchange();
      } else {
        std::copy_n(r.copy.from, std::exchange(r.copy.bytes, 0), r.copy.to);
      }
    }
  }
}

Schedule TwoLevels::reduce_scatter(TwoLevels& self) {
  RoundBuilder& r = self.rounds_;
  const Call& call = *r.call;
  const int machines = self.topology_.machines();
  const std::size_t width = size_of(call.type);
  const std::size_t wide = size_of(wide_type(call.type));
  const std::size_t total = call.out.count;
  const std::size_t most = std::min(stripe_bytes / wide / index(r.size), elements_per_round);

  for (std::size_t start = 0; start == 0 || start < total; start += most) {
    const std::size_t each = piece_at(start, most, total);
    const std::size_t of_lane = each * index(machines);
    std::byte* const blocks = r.scratch(each * index(r.size) * wide);
    std::byte* const lanes_blocks = blocks + (of_lane * index(self.place_.local_rank) * wide);
    std::byte* const result = lanes_blocks + (each * index(self.place_.machine) * wide);

    for (std::size_t position = 0; position < index(r.size) && each != 0; ++position) {
      if (position != 0 && position % (elements_per_round / each) == 0)
        co_await RoundBuilder::exchange();
      widen(call.type, call.op, r.size,
            call.in.data + (((self.rank_in_lane_order(position) * total) + start) * width),
            blocks + (position * each * wide), each);
    }
    Call part = on_partials(call, Kind::reduce_scatter);
    part.in = equal_blocks<const std::byte>(blocks, of_lane, r.size / machines);
    part.out = one_block(lanes_blocks, of_lane);
    self.begin_local(part);
    while (self.local_.next()) co_await RoundBuilder::exchange();

    part.in = equal_blocks<const std::byte>(lanes_blocks, each, machines);
    part.out = one_block(result, each);
    self.lane_.begin(r, part);
    while (self.lane_.next(r)) co_await RoundBuilder::exchange();
    if (each != 0)
      finalize(call.type, call.op, r.size, result, call.out.data + (start * width), each);
  }
}

Schedule TwoLevels::over_links(TwoLevels& self) {
  RoundBuilder& r = self.rounds_;
  self.begin_local({.kind = Kind::barrier});
  while (self.local_.next()) co_await RoundBuilder::exchange();
  if (self.place_.local_rank == 0) {
    const int machines = self.topology_.machines();
    const auto first_rank_at = [&](int distance) {
      return self.topology_.rank_at({(self.place_.machine + distance) % machines, 0});
    };
    r.send(first_rank_at(machines - 1), nullptr, 0, core::block_count(*r.call));
    r.receive(first_rank_at(1), nullptr, 0, core::block_count(*r.call));
  }
  self.flat_->begin(r);
  while (self.flat_->next(r)) co_await RoundBuilder::exchange();
}

}  // namespace tutti::host
