#pragma once

// Each rank's first round takes a message from the next rank; where there is a root, the
// CollectiveProgram sees to that. So ranks whose calls differ notice it, even if they pick
// different algorithms.

#include <algorithm>

#include "host/algorithms/schedule.hpp"

namespace tutti::host {

// These four reduce the ranks' own values in rank order, so they all give the same bits.

/// Each rank sends the others what they need, in a pipeline. For every kind of reduction.
Schedule reduce_direct(RoundBuilder& rounds);
/// The same for an all-reduce that takes one round, at less cost.
Schedule all_reduce_one_shot(RoundBuilder& rounds);
/// All ranks gather everything in log n rounds, then each reduces. For small all-reduces.
Schedule all_reduce_bruck(RoundBuilder& rounds);
/// Each rank reduces a share and hands it on, in a pipeline. For `all_reduce` and `reduce`.
Schedule all_reduce_two_shot(RoundBuilder& rounds);

/// Partial results halve in log n rounds for any n, and travel in the wide type. Each element is
/// finished on one rank, in an order that depends on its place. For all but the `_v` form.
Schedule reduce_halving_doubling(RoundBuilder& rounds);

/// Blocks go straight to their ranks: all_gather, gather, scatter and their `_v` forms.
Schedule exchange_direct(RoundBuilder& rounds);
/// These two send the same messages, so each rank can choose for itself.
Schedule all_to_all(RoundBuilder& rounds);
Schedule all_to_all_in_place(RoundBuilder& rounds);
/// An all_gather in log n rounds, for any n.
Schedule all_gather_bruck(RoundBuilder& rounds);

Schedule broadcast_direct(RoundBuilder& rounds);
/// A pipelined binomial tree.
Schedule broadcast_in_tree(RoundBuilder& rounds);
/// A pipeline in which each rank sends the message once.
Schedule broadcast_in_chain(RoundBuilder& rounds);
/// Dissemination.
Schedule barrier(RoundBuilder& rounds);

/// Adds a round of an all-gather of `total` bytes at `blocks`, of which each rank has `each`, or
/// what is left. Before it, a rank has `have` blocks from its own on.
void double_blocks(RoundBuilder& rounds, std::byte* blocks, std::size_t each, std::size_t total,
                   int have);

constexpr std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

/// The bytes of the piece at `offset` in `total` bytes; 0 past the end.
constexpr std::size_t piece_at(std::size_t offset, std::size_t piece, std::size_t total) {
  return offset < total ? std::min(piece, total - offset) : 0;
}

/// Whether `rank` gets a result from the reduction.
inline bool gets_result(const RoundBuilder& r, int rank) {
  return r.call->kind != core::Kind::reduce || rank == r.call->peer;
}

}  // namespace tutti::host
