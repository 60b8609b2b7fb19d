#include "host/algorithms/schedule.hpp"

#include "core/block_routing.hpp"
#include "host/algorithms/algorithms.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t kib = 1024;

/// While all ranks' inputs together fit in this, fewer rounds matter more than less traffic.
bool is_small(const RoundBuilder& r) {
  return r.call->in.count * size_of(r.call->type) <= 128 * kib / index(r.size);
}

Schedule plan_all_reduce(RoundBuilder& r, std::size_t bytes) {
  // With two ranks, both algorithms move the same bytes, and two-shot halves the arithmetic.
  if (r.size == 2 && bytes > max_payload) return all_reduce_two_shot(r);
  if (r.size <= 2) return bytes <= 32 * kib ? all_reduce_one_shot(r) : reduce_direct(r);
  if (!is_small(r))
    return r.keeps_rank_order() ? all_reduce_two_shot(r) : reduce_halving_doubling(r);
  // A message costs about as much as a round.
  return r.size == 3 ? all_reduce_one_shot(r) : all_reduce_bruck(r);
}

Schedule plan_broadcast(RoundBuilder& r, std::size_t bytes) {
  if (r.size <= 2) return broadcast_direct(r);
  return bytes / max_payload >= 2 * index(r.size) ? broadcast_in_chain(r) : broadcast_in_tree(r);
}

Schedule pick(RoundBuilder& r) {
  using enum core::Kind;
  const std::size_t bytes = r.call->in.count * size_of(r.call->type);
  switch (r.call->kind) {
    case all_reduce: return plan_all_reduce(r, bytes);
    case reduce:
      if (r.size <= 2 || bytes <= r.piece()) return reduce_direct(r);
      return r.keeps_rank_order() ? all_reduce_two_shot(r) : reduce_halving_doubling(r);
    case reduce_scatter:
      return r.keeps_rank_order() ? reduce_direct(r) : reduce_halving_doubling(r);
    case reduce_scatter_v: return reduce_direct(r);
    case scan:
    case exclusive_scan: return is_small(r) ? all_reduce_bruck(r) : scan_in_chain(r);
    case all_gather:
    case split: return r.size <= RoundBuilder::few_ranks ? exchange_direct(r) : all_gather_bruck(r);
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
std::size_t RoundBuilder::largest_piece() noexcept { return max_payload - kib; }

std::size_t RoundBuilder::piece() const noexcept {
  const std::size_t most =
      size <= 2 ? largest_piece() : std::clamp(512 / index(size) * kib, kib, largest_piece());
  if (call->op != core::function_op) return most;
  return std::max<std::size_t>(most / call->element_size(), 1) * call->element_size();
}

// Extra messages make every rank notice a mismatch. With a root or in a chain, some ranks would
// otherwise receive nothing, so a barrier or a signature exchange comes first. With a layout, only
// the two ranks of a pair can tell that their counts differ, so a barrier follows.
void LinkProgram::begin(RoundBuilder& r) {
  const core::Kind kind = r.call->kind;
  if (core::traits(kind).root == core::Root::none && (!core::is_scan(kind) || is_small(r))) {
    stage_ = core::has_layout(kind) ? Stage::algorithm : Stage::last;
  } else {
    stage_ = r.size <= 2 ? Stage::signature_exchange : Stage::opening_barrier;
  }
  schedule_ = stage_ == Stage::opening_barrier ? barrier(r) : pick(r);
}

bool LinkProgram::next_with_checks(RoundBuilder& r) {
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
