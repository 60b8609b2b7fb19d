#pragma once

// In every algorithm, each rank receives from the next rank in the first round; for collectives
// with a root, LinkProgram adds that message. Ranks whose calls differ therefore notice the
// mismatch, even if they pick different algorithms.

#include <algorithm>

#include "host/algorithms/schedule.hpp"
#include "host/reduce/reduction.hpp"

namespace tutti::host {

// These four reduce the ranks' own values in rank order, so they all give the same bits.

/// Each rank sends its input straight to the ranks that reduce it, pipelined. Works for every kind
/// of reduction.
Schedule reduce_direct(RoundBuilder& rounds);
/// A cheaper `reduce_direct` for an all-reduce that fits in one round.
Schedule all_reduce_one_shot(RoundBuilder& rounds);
/// All ranks gather everything in log n rounds, then each reduces. For small all-reduces and scans.
Schedule all_reduce_bruck(RoundBuilder& rounds);
/// Each rank reduces one share and distributes the result, pipelined. For `all_reduce` and
/// `reduce`.
Schedule all_reduce_two_shot(RoundBuilder& rounds);

/// A pipeline in which each rank adds its input to the previous rank's result, and passes that on.
Schedule scan_in_chain(RoundBuilder& rounds);

/// Recursive halving in log n rounds, for any n, with partial results in the accumulator type. Each
/// element is finished on one rank, and its position decides the order of its operands. Works for
/// every reduction but `reduce_scatter_v`.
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
/// A dissemination barrier.
Schedule barrier(RoundBuilder& rounds);

/// Adds one round of a Bruck all-gather of the `total` bytes at `blocks`. Each rank's block has
/// `each` bytes, or fewer at the end. Before the round, a rank holds `have` consecutive blocks,
/// starting with its own.
void double_blocks(RoundBuilder& rounds, std::byte* blocks, std::size_t each, std::size_t total,
                   int have);

constexpr std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

/// The size of the piece that starts at `offset` in `total` bytes; 0 past the end.
constexpr std::size_t piece_at(std::size_t offset, std::size_t piece, std::size_t total) {
  return offset < total ? std::min(piece, total - offset) : 0;
}

/// Reduces `bytes` of each source with the call's op or function. With no source, it gives the op's
/// identity.
void reduce_for(const core::Call& call, std::span<const std::byte* const> sources, std::byte* out,
                std::size_t bytes, Output output = Output::cached);

/// Whether `rank` gets a result from the reduction.
inline bool gets_result(const RoundBuilder& r, int rank) {
  return r.call->kind != core::Kind::reduce || rank == r.call->peer;
}

}  // namespace tutti::host
