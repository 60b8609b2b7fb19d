#include <algorithm>

#include "host/algorithms.hpp"
#include "host/reduction.hpp"

namespace tutti::host {
namespace {

using core::Block;
using core::Call;

constexpr std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

/// Reduces this rank's `own` bytes with the other ranks', which lie `stride` apart in `slots`.
void reduce_slots(Rounds& r, std::byte* out, const std::byte* own, const std::byte* slots,
                  std::size_t stride, std::size_t bytes) {
  for (int rank = 0; rank < r.size; ++rank) r.sources[index(rank)] = slots + (index(rank) * stride);
  r.sources[index(r.rank)] = own;
  reduce(r.call->type, r.call->op, r.sources, out, bytes / size_of(r.call->type));
}

/// Rank `rank`'s share, in bytes, of the stripe that starts at `start`.
Block share(const Rounds& r, std::size_t start, int rank) {
  constexpr std::size_t line = 64;
  const std::size_t total = r.call->in.count * size_of(r.call->type);
  const std::size_t stripe = piece_at(start, r.piece() * index(r.size), total);
  // A small `reduce` is not worth a second round, so the root takes all of it.
  if (r.call->kind == core::Kind::reduce && total <= r.piece()) {
    return {0, rank == r.call->peer ? stripe : 0};
  }
  const std::size_t each = (stripe + (line * index(r.size)) - 1) / (line * index(r.size)) * line;
  const std::size_t offset = std::min(index(rank) * each, stripe);
  return {start + offset, piece_at(offset, each, stripe)};
}

bool keeps(const Rounds& r, int rank) {
  return r.call->kind != core::Kind::reduce || rank == r.call->peer;
}

/// Trades the finished shares of a stripe with `peer`. This rank's is at `result`.
void hand_out(Rounds& r, std::size_t start, int peer, const std::byte* result) {
  const std::size_t own = share(r, start, r.rank).count;
  const Block theirs = share(r, start, peer);
  if (keeps(r, peer) && own != 0) r.send(peer, result, own, r.call->in.count);
  if (keeps(r, r.rank) && theirs.count != 0) {
    r.receive(peer, r.call->out.data + theirs.offset, theirs.count, r.call->in.count);
  }
}

}  // namespace

Schedule gather_then_reduce(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t bytes = call.in.count * size_of(call.type);
  // Slot i holds the values of the rank i places on.
  std::byte* const slots = r.scratch(bytes * index(r.size));
  std::copy_n(call.in.data, bytes, slots);
  for (int have = 1; have < r.size; have *= 2) {
    const std::size_t moving = bytes * index(std::min(have, r.size - have));
    r.send(r.around(-have), slots, moving, call.in.count);
    r.receive(r.around(have), slots + (bytes * index(have)), moving, call.in.count);
    co_await Rounds::exchange();
  }
  for (int i = 0; i < r.size; ++i) r.sources[index(r.around(i))] = slots + (bytes * index(i));
  reduce(call.type, call.op, r.sources, call.out.data, call.in.count);
}

// A round collects the inputs of one stripe, and hands out the results of the one before.
Schedule reduce_in_shares(Rounds& r) {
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
      const int peer = r.around(step);
      if (start != 0) hand_out(r, start - stripe, peer, result);
      // Whoever keeps a result hears from everyone at the start, so that a mismatch shows.
      const Block theirs = share(r, start, peer);
      if (theirs.count != 0 || (start == 0 && keeps(r, peer))) {
        r.send(peer, call.in.data + theirs.offset, theirs.count, count);
      }
      if (mine.count != 0 || (start == 0 && keeps(r, r.rank))) {
        r.receive(peer, slots + (piece * index(peer)), mine.count, count);
      }
    }
    co_await Rounds::exchange();
    if (mine.count == 0) continue;
    std::byte* const out =
        keeps(r, r.rank) ? call.out.data + mine.offset : slots + (piece * index(r.rank));
    reduce_slots(r, out, call.in.data + mine.offset, slots, piece, mine.count);
    result = out;
  }
}

Schedule reduce_scatter(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const std::size_t piece = r.piece();
  const Block mine = r.work->block(call.in, r.rank);
  std::byte* const slots = r.scratch(piece * index(r.size));

  for (std::size_t offset = 0, longest = 1; offset < longest; offset += piece) {
    const std::size_t own = piece_at(offset, piece, mine.count * width);
    for (int step = 0; step < r.size; ++step) {
      const int peer = r.around(step);
      const Block theirs = r.work->block(call.in, peer);
      longest = std::max(longest, theirs.count * width);
      if (step == 0) continue;
      if (const std::size_t bytes = piece_at(offset, piece, theirs.count * width);
          bytes != 0 || offset == 0) {
        r.send(peer, call.in.data + (theirs.offset * width) + offset, bytes, theirs.count);
      }
      if (own != 0 || offset == 0) r.receive(peer, slots + (piece * index(peer)), own, mine.count);
    }
    co_await Rounds::exchange();
    if (own == 0) continue;
    reduce_slots(r, call.out.data + offset, call.in.data + (mine.offset * width) + offset, slots,
                 piece, own);
  }
}

}  // namespace tutti::host
