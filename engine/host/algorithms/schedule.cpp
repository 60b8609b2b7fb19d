#include "host/algorithms/schedule.hpp"

#include "core/block_routing.hpp"
#include "host/algorithms/algorithms.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t kib = 1024;
/// Up to this many ranks, each talks to all others. Larger groups use about 2 log n links a rank.
constexpr int few_ranks = 8;

bool is_few(const RoundBuilder& r) { return r.size <= few_ranks; }
bool is_local(const RoundBuilder& r) { return r.topology.shares_memory && is_few(r); }
bool must_be_direct(const RoundBuilder& r) { return is_few(r) || r.topology.reproducible; }

Schedule plan_all_reduce(RoundBuilder& r, std::size_t bytes) {
  // With two ranks, both algorithms move the same bytes. Two-shot halves the arithmetic, but costs
  // an extra copy through shared memory.
  if (r.size == 2 && !r.topology.shares_memory && bytes > max_payload)
    return all_reduce_two_shot(r);
  if (r.size <= 2) return bytes <= 32 * kib ? all_reduce_one_shot(r) : reduce_direct(r);
  // While all ranks' inputs together fit in this, fewer rounds matter more than less traffic.
  const std::size_t limit = is_local(r) ? 64 * kib : 128 * kib;
  if (bytes > limit / index(r.size)) {
    return must_be_direct(r) ? all_reduce_two_shot(r) : reduce_halving_doubling(r);
  }
  // A message through shared memory costs less than a round, and one over TCP about as much.
  const bool one_round = r.size == 3 || is_local(r);
  return one_round ? all_reduce_one_shot(r) : all_reduce_bruck(r);
}

Schedule plan_broadcast(RoundBuilder& r, std::size_t bytes) {
  if (r.size <= 2 || is_local(r)) return broadcast_direct(r);
  return bytes / max_payload >= 2 * index(r.size) ? broadcast_in_chain(r) : broadcast_in_tree(r);
}

Schedule pick(RoundBuilder& r) {
  using enum core::Kind;
  const std::size_t bytes = r.call->in.count * size_of(r.call->type);
  switch (r.call->kind) {
    case all_reduce: return plan_all_reduce(r, bytes);
    case reduce:
      if (r.size <= 2 || bytes <= r.piece()) return reduce_direct(r);
      return must_be_direct(r) ? all_reduce_two_shot(r) : reduce_halving_doubling(r);
    case reduce_scatter: return must_be_direct(r) ? reduce_direct(r) : reduce_halving_doubling(r);
    case reduce_scatter_v: return reduce_direct(r);
    case all_gather:
    case split: return is_few(r) ? exchange_direct(r) : all_gather_bruck(r);
    case broadcast: return plan_broadcast(r, bytes);
    case barrier: return host::barrier(r);
    case all_to_all:
    case all_to_all_v:
      return core::swaps_in_place(*r.call) ? all_to_all_in_place(r) : host::all_to_all(r);
    default: return exchange_direct(r);
  }
}

/// Adds an empty message wherever the round has none between this rank and another.
void add_signature_exchange(RoundBuilder& r) {
  const std::size_t count = core::block_count(*r.call);
  const auto lacks = [](const std::vector<RoundBuilder::Message>& messages, int peer) {
    return std::ranges::find(messages, peer, &RoundBuilder::Message::peer) == messages.end();
  };
  for (int step = 1; step < r.size; ++step) {
    if (lacks(r.sends, r.ring_neighbour(step))) r.send(r.ring_neighbour(step), nullptr, 0, count);
    if (lacks(r.receives, r.ring_neighbour(-step)))
      r.receive(r.ring_neighbour(-step), nullptr, 0, count);
  }
}

}  // namespace

// With its header, a full payload would spill a few bytes into a fifth 64 KiB TCP segment.
std::size_t RoundBuilder::largest_piece() const noexcept {
  return topology.shares_memory ? 64 * kib : max_payload - kib;
}

std::size_t RoundBuilder::piece() const noexcept {
  if (size <= 2) return largest_piece();
  return std::clamp(512 / index(size) * kib, kib, largest_piece());
}

// Extra messages make every rank notice a mismatch. With a root, some ranks would otherwise receive
// nothing, so a barrier or a signature exchange comes first. With a layout, only the two ranks of a
// pair can tell that their counts differ, so a barrier follows.
void CollectiveProgram::begin(RoundBuilder& r) {
  const core::Kind kind = r.call->kind;
  if (r.call->op == Op::premul_sum) [[unlikely]] {
    r.call = &premultiplier_.begin(*r.call);
    summed_ = false;
  }
  if (core::traits(kind).root == core::Root::none) {
    stage_ = core::has_layout(kind) ? Stage::algorithm : Stage::last;
  } else {
    stage_ = r.size <= 2 || is_local(r) ? Stage::signature_exchange : Stage::opening_barrier;
  }
  schedule_ = stage_ == Stage::opening_barrier ? barrier(r) : pick(r);
}

bool CollectiveProgram::next_premultiplied(RoundBuilder& r) {
  if (premultiplier_.scale_some()) return true;
  summed_ = summed_ || !next_with_checks(r);
  return !summed_ || premultiplier_.round_some();
}

bool CollectiveProgram::next_with_checks(RoundBuilder& r) {
  while (!schedule_.resume()) {
    const bool opened = stage_ == Stage::opening_barrier;
    if (stage_ == Stage::last || (!opened && !core::has_layout(r.call->kind))) return false;
    schedule_ = {};
    schedule_ = opened ? pick(r) : barrier(r);
    stage_ = opened ? Stage::algorithm : Stage::last;
  }
  if (stage_ == Stage::signature_exchange) {
    add_signature_exchange(r);
    stage_ = Stage::algorithm;
  }
  return true;
}

}  // namespace tutti::host
