#pragma once

// Each rank's first round takes a message from the next rank; where there is a root, the Plan sees
// to that. So ranks whose calls differ notice it, even if they pick different algorithms.

#include <algorithm>

#include "host/schedule.hpp"

namespace tutti::host {

// These four reduce the ranks' own values in rank order, so they all give the same bits.

/// Each rank sends the others what they need, in a pipeline. For every kind of reduction.
Schedule reduce_directly(Rounds& rounds);
/// The same for an all-reduce that takes one round, at less cost.
Schedule exchange_then_reduce(Rounds& rounds);
/// All ranks gather everything in log n rounds, then each reduces. For small all-reduces.
Schedule gather_then_reduce(Rounds& rounds);
/// Each rank reduces a share and hands it on, in a pipeline. For `all_reduce` and `reduce`.
Schedule reduce_in_shares(Rounds& rounds);

/// Partial results halve in log n rounds for any n, and travel in the wide type. Each element is
/// finished on one rank, in an order that depends on its place. For all but the `_v` form.
Schedule reduce_by_halving(Rounds& rounds);

/// Blocks go straight to their ranks: all_gather, gather, scatter and their `_v` forms.
Schedule exchange_blocks(Rounds& rounds);
/// These two send the same messages, so each rank can choose for itself.
Schedule all_to_all(Rounds& rounds);
Schedule all_to_all_in_place(Rounds& rounds);
/// An all_gather in log n rounds, for any n.
Schedule gather_by_doubling(Rounds& rounds);

Schedule broadcast_directly(Rounds& rounds);
/// A pipelined binomial tree.
Schedule broadcast_in_tree(Rounds& rounds);
/// A pipeline in which each rank sends the message once.
Schedule broadcast_in_chain(Rounds& rounds);
/// Dissemination.
Schedule barrier(Rounds& rounds);

/// Adds a round of an all-gather of `total` bytes at `blocks`, of which each rank has `each`, or
/// what is left. Before it, a rank has `have` blocks from its own on.
void double_blocks(Rounds& rounds, std::byte* blocks, std::size_t each, std::size_t total,
                   int have);

constexpr std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

/// The bytes of the piece at `offset` in `total` bytes; 0 past the end.
constexpr std::size_t piece_at(std::size_t offset, std::size_t piece, std::size_t total) {
  return offset < total ? std::min(piece, total - offset) : 0;
}

/// Whether `rank` gets a result from the reduction.
inline bool keeps(const Rounds& r, int rank) {
  return r.call->kind != core::Kind::reduce || rank == r.call->peer;
}

}  // namespace tutti::host
