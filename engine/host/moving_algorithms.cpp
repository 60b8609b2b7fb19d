#include <algorithm>
#include <bit>
#include <optional>

#include "core/routes.hpp"
#include "host/algorithms.hpp"

namespace tutti::host {
namespace {

using core::Block;
using core::Call;

/// The part of `in` that goes to `peer`, in elements; nothing if no message does.
std::optional<Block> outgoing(const Rounds& r, int peer) {
  return core::outgoing_block(*r.work, *r.call, r.rank, peer);
}

std::optional<Block> incoming(const Rounds& r, int peer) {
  return core::incoming_block(*r.work, *r.call, r.rank, peer);
}

}  // namespace

Schedule exchange_blocks(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const std::size_t piece = r.piece();
  // In place, a block is sent from where its replacement belongs, which must wait in scratch.
  std::byte* const slots =
      core::swaps_in_place(call) ? r.scratch(piece * static_cast<std::size_t>(r.size)) : nullptr;
  const auto slot = [&](int peer) { return slots + (piece * static_cast<std::size_t>(peer)); };

  for (std::size_t offset = 0, longest = 1; offset < longest; offset += piece) {
    const auto length = [&](const Block& block) {
      return piece_at(offset, piece, block.count * width);
    };
    const auto start = [&](const Block& block) { return (block.offset * width) + offset; };
    // An empty block still takes one message, so that a mismatch shows.
    const auto due = [&](const Block& block) {
      longest = std::max(longest, block.count * width);
      return offset == 0 || length(block) != 0;
    };
    for (int step = 1; step < r.size; ++step) {
      const int peer = r.around(step);
      if (const auto block = outgoing(r, peer); block && due(*block)) {
        r.send(peer, call.in.data + start(*block), length(*block), block->count);
      }
      if (const auto block = incoming(r, peer); block && due(*block)) {
        r.receive(peer, slots != nullptr ? slot(peer) : call.out.data + start(*block),
                  length(*block), block->count);
      }
    }
    if (const auto from = outgoing(r, r.rank), to = incoming(r, r.rank); from && to && due(*from)) {
      const std::byte* const source = call.in.data + start(*from);
      std::byte* const target = call.out.data + start(*to);
      if (source != target) std::copy_n(source, length(*from), target);
    }
    co_await Rounds::exchange();
    for (int step = 1; slots != nullptr && step < r.size; ++step) {
      const Block block = r.work->block(call.out, r.around(step));
      if (length(block) != 0) {
        std::copy_n(slot(r.around(step)), length(block), call.out.data + start(block));
      }
    }
  }
}

// A round takes one piece from the parent, and gives the one before to the children.
Schedule broadcast(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t count = call.out.count;
  const std::size_t total = count * size_of(call.type);
  const std::size_t piece = r.piece();
  const int place = r.around(-call.peer);  // In the tree, where the root is 0.
  const int up = static_cast<int>(std::bit_floor(static_cast<unsigned>(place)));

  for (std::size_t offset = 0; offset < std::max<std::size_t>(total, 1) + piece; offset += piece) {
    if (place != 0 && (offset == 0 || offset < total)) {
      r.receive(r.around(-up), call.out.data + offset, piece_at(offset, piece, total), count);
    }
    for (int down = std::max(1, 2 * up); offset != 0 && place + down < r.size; down *= 2) {
      r.send(r.around(down), call.out.data + offset - piece, piece_at(offset - piece, piece, total),
             count);
    }
    if (!r.messages.empty()) co_await Rounds::exchange();
  }
}

Schedule barrier(Rounds& r) {
  for (int distance = 1; distance < r.size; distance *= 2) {
    r.send(r.around(distance), nullptr, 0, 0);
    r.receive(r.around(-distance), nullptr, 0, 0);
    co_await Rounds::exchange();
  }
}

}  // namespace tutti::host
