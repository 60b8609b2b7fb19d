#pragma once

#include <algorithm>

#include "host/schedule.hpp"

namespace tutti::host {

// Every reduction takes the ranks' own values in rank order, in one place for each element. So all
// ranks get the same bits, whatever the algorithm, and narrow floats are rounded once.

/// All ranks gather everything in log n rounds, then each reduces. For small all-reduces.
Schedule gather_then_reduce(Rounds& rounds);
/// Each rank reduces a share and hands it on. For large all-reduces, and for `reduce`.
Schedule reduce_in_shares(Rounds& rounds);
Schedule reduce_scatter(Rounds& rounds);

/// Blocks go straight to their ranks: all_gather, all_to_all, gather, scatter and their `_v` forms.
Schedule exchange_blocks(Rounds& rounds);
/// A pipelined binomial tree.
Schedule broadcast(Rounds& rounds);
/// Dissemination.
Schedule barrier(Rounds& rounds);

/// The bytes of the piece at `offset` in `total` bytes; 0 past the end.
constexpr std::size_t piece_at(std::size_t offset, std::size_t piece, std::size_t total) {
  return offset < total ? std::min(piece, total - offset) : 0;
}

}  // namespace tutti::host
