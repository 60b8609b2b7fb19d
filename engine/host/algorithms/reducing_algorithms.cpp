#include <algorithm>
#include <bit>

#include "core/ops/scalar.hpp"
#include "host/algorithms/algorithms.hpp"
#include "host/reduce/reduction.hpp"

namespace tutti::host {
namespace {

using core::Block;
using core::Call;

/// Reduces this rank's `own` bytes with those received from all other ranks.
void reduce_sources(RoundBuilder& r, std::byte* out, const std::byte* own, std::size_t bytes,
                    Output output) {
  r.source(r.rank) = own;
  reduce_for(*r.call, r.sources, out, bytes, output);
}

/// The part of `in`, in elements, that is reduced for `rank`.
Block part_for(const RoundBuilder& r, int rank) {
  const Call& call = *r.call;
  return core::traits(call.kind).in == core::Shape::one ? Block{0, call.in.count}
                                                        : r.work->block(call.in, rank);
}

/// Rank `rank`'s share, in bytes, of the stripe that starts at `start`.
Block share(const RoundBuilder& r, std::size_t start, int rank) {
  const std::size_t line = r.call->op == core::function_op ? r.call->element_size() : 64;
  const std::size_t total = r.call->in.count * size_of(r.call->type);
  const std::size_t stripe = piece_at(start, r.piece() * index(r.size), total);
  const std::size_t each = (stripe + (line * index(r.size)) - 1) / (line * index(r.size)) * line;
  const std::size_t offset = std::min(index(rank) * each, stripe);
  return {start + offset, piece_at(offset, each, stripe)};
}

/// Exchanges the reduced shares of a stripe with `peer`. This rank's share is at `result`.
void hand_out(RoundBuilder& r, std::size_t start, int peer, const std::byte* result) {
  const std::size_t own = share(r, start, r.rank).count;
  const Block theirs = share(r, start, peer);
  if (gets_result(r, peer) && own != 0) r.send(peer, result, own, r.call->in.count);
  if (gets_result(r, r.rank) && theirs.count != 0) {
    r.receive(peer, r.call->out.data + theirs.offset, theirs.count, r.call->in.count);
  }
}

}  // namespace

void reduce_for(const Call& call, std::span<const std::byte* const> sources, std::byte* out,
                std::size_t bytes, Output output) {
  const std::size_t width = size_of(call.type);
  if (call.op == core::function_op) {
    if (!sources.empty()) call.function(sources, out, bytes);
  } else if (!sources.empty()) {
    reduce(call.type, call.op, sources, out, bytes >> std::countr_zero(width), output);
  } else {
    const core::Scalar identity = core::identity_of(call.type, call.op);
    for (std::size_t at = 0; at < bytes; at += width)
      std::copy_n(identity.bytes.data(), width, out + at);
  }
}

// Sends run one piece ahead of the reduction. An empty part is still sent, so that a mismatch is
// detected.
Schedule reduce_direct(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const Block mine = part_for(r, r.rank);
  const std::byte* const input = call.in.data + (mine.offset * width);
  const std::size_t total = gets_result(r, r.rank) ? mine.count * width : 0;
  const std::size_t piece = r.piece();
  const std::size_t slot = std::min(piece, total);
  std::byte* const slots = r.scratch(slot * index(r.size));

  for (std::size_t offset = 0, longest = std::max<std::size_t>(total, 1); offset < longest;
       offset += piece) {
    const std::size_t own = piece_at(offset, piece, total);
    for (int step = 1; step < r.size; ++step) {
      if (const int peer = r.ring_neighbour(step); gets_result(r, peer)) {
        const Block theirs = part_for(r, peer);
        const std::byte* const data = call.in.data + (theirs.offset * width);
        const std::size_t bytes = theirs.count * width;
        longest = std::max(longest, bytes);
        if (offset == 0) r.send(peer, data, std::min(piece, bytes), theirs.count);
        if (const std::size_t ahead = piece_at(offset + piece, piece, bytes)) {
          r.send_ahead(peer, data + offset + piece, ahead, theirs.count);
        }
      }
      if (const int peer = r.ring_neighbour(-step);
          own != 0 || (offset == 0 && gets_result(r, r.rank))) {
        r.receive_in_place(peer, slots + (slot * index(peer)), own, mine.count);
      }
    }
    co_await RoundBuilder::exchange();
    if (own == 0) continue;
    reduce_sources(
        r, call.out.data + offset, input + offset, own,
        total >= uncached_bytes && call.out.data != input ? Output::uncached : Output::cached);
  }
}

Schedule all_reduce_one_shot(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t bytes = call.in.count * size_of(call.type);
  std::byte* const slots = r.scratch(bytes * index(r.size));
  for (int step = 1; step < r.size; ++step) {
    r.send(r.ring_neighbour(step), call.in.data, bytes, call.in.count);
    r.receive_in_place(r.ring_neighbour(-step), slots + (bytes * index(step)), bytes,
                       call.in.count);
  }
  co_await RoundBuilder::exchange();
  reduce_sources(r, call.out.data, call.in.data, bytes, Output::cached);
}

Schedule all_reduce_bruck(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t bytes = call.in.count * size_of(call.type);
  // Slot i holds the values of the rank i positions ahead.
  std::byte* const slots = r.scratch(bytes * index(r.size));
  std::copy_n(call.in.data, bytes, slots);
  for (int have = 1; have < r.size; have *= 2) {
    const std::size_t moving = bytes * index(std::min(have, r.size - have));
    r.send(r.ring_neighbour(-have), slots, moving, call.in.count);
    r.receive(r.ring_neighbour(have), slots + (bytes * index(have)), moving, call.in.count);
    co_await RoundBuilder::exchange();
  }
  for (int i = 0; i < r.size; ++i) r.source(r.ring_neighbour(i)) = slots + (bytes * index(i));
  const int in_prefix = call.kind == core::Kind::scan ? r.rank + 1 : r.rank;
  reduce_for(call, std::span(r.sources).first(index(core::is_scan(call.kind) ? in_prefix : r.size)),
             call.out.data, bytes);
}

// Each round collects the inputs of one stripe, and distributes the results of the previous one.
Schedule all_reduce_two_shot(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t count = call.in.count;
  const std::size_t total = count * size_of(call.type);
  const std::size_t piece = r.piece();
  const std::size_t stripe = piece * index(r.size);
  std::byte* const slots = r.scratch(stripe);
  const std::byte* result = nullptr;

  for (std::size_t start = 0; start < total + stripe; start += stripe) {
    const Block mine = share(r, start, r.rank);
    for (int step = 1; step < r.size; ++step) {
      const int peer = r.ring_neighbour(step);
      if (start != 0) hand_out(r, start - stripe, peer, result);
      // A rank that gets a result first receives from all others, so that a mismatch is detected.
      const Block theirs = share(r, start, peer);
      if (theirs.count != 0 || (start == 0 && gets_result(r, peer))) {
        r.send(peer, call.in.data + theirs.offset, theirs.count, count);
      }
      if (mine.count != 0 || (start == 0 && gets_result(r, r.rank))) {
        r.receive_in_place(peer, slots + (piece * index(peer)), mine.count, count);
      }
    }
    co_await RoundBuilder::exchange();
    if (mine.count == 0) continue;
    std::byte* const out =
        gets_result(r, r.rank) ? call.out.data + mine.offset : slots + (piece * index(r.rank));
    reduce_sources(r, out, call.in.data + mine.offset, mine.count, Output::cached);
    result = out;
  }
}

}  // namespace tutti::host
