#include <algorithm>
#include <optional>

#include "core/routes.hpp"
#include "core/signature.hpp"
#include "host/algorithms.hpp"

namespace tutti::host {

using core::Block;
using core::Call;

// A block is sent from where its replacement belongs, so that waits elsewhere, a piece at a time.
Schedule swap_blocks(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const std::size_t piece = r.piece();
  std::byte* const slots = r.scratch(piece * index(r.size));

  for (std::size_t offset = 0, longest = 1; offset < longest; offset += piece) {
    for (int step = 1; step < r.size; ++step) {
      const int peer = r.around(step);
      const Block block = r.work->block(call.out, peer);
      longest = std::max(longest, block.count * width);
      const std::size_t bytes = piece_at(offset, piece, block.count * width);
      if (bytes == 0 && offset != 0) continue;
      r.send(peer, call.in.data + (block.offset * width) + offset, bytes, block.count);
      r.borrow(peer, slots + (piece * index(peer)), bytes, block.count);
    }
    co_await Rounds::exchange();
    for (int step = 1; step < r.size; ++step) {
      const Block block = r.work->block(call.out, r.around(step));
      if (const std::size_t bytes = piece_at(offset, piece, block.count * width)) {
        std::copy_n(r.source(r.around(step)), bytes,
                    call.out.data + (block.offset * width) + offset);
      }
    }
  }
}

// An empty block still takes a message, so that a mismatch shows.
Schedule exchange_blocks(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  for (int step = 0; step < r.size; ++step) {
    const int to = r.around(step);
    const int from = r.around(-step);
    const std::optional<Block> given = core::outgoing_block(*r.work, call, r.rank, to);
    const std::optional<Block> taken = core::incoming_block(*r.work, call, r.rank, from);
    const std::byte* const source = given ? call.in.data + (given->offset * width) : nullptr;
    std::byte* const target = taken ? call.out.data + (taken->offset * width) : nullptr;
    if (step == 0) {
      if (given && taken) r.copy = {source, target, given->count * width};
      continue;
    }
    if (given) r.send(to, source, given->count * width, given->count);
    if (taken) r.receive(from, target, taken->count * width, taken->count);
  }
  co_await Rounds::exchange();
}

void double_blocks(Rounds& r, std::byte* blocks, std::size_t each, std::size_t total, int have) {
  const int moving = std::min(have, r.size - have);
  // The blocks from `first` on are two stretches if they wrap around.
  const auto stretches = [&](int first, const auto& add) {
    const int straight = std::min(moving, r.size - first);
    const std::size_t start = std::min(each * index(first), total);
    add(blocks + start, piece_at(start, each * index(straight), total));
    if (straight < moving) add(blocks, piece_at(0, each * index(moving - straight), total));
  };
  stretches(r.rank, [&](const std::byte* data, std::size_t bytes) {
    r.send(r.around(-have), data, bytes, r.call->in.count);
  });
  stretches(r.around(have), [&](std::byte* data, std::size_t bytes) {
    r.receive(r.around(have), data, bytes, r.call->in.count);
  });
}

Schedule gather_by_doubling(Rounds& r) {
  const Call& call = *r.call;
  const std::size_t each = call.in.count * size_of(call.type);
  r.copy = {call.in.data, call.out.data + (each * index(r.rank)), each};
  co_await Rounds::exchange();
  for (int have = 1; have < r.size; have *= 2) {
    double_blocks(r, call.out.data, each, each * index(r.size), have);
    co_await Rounds::exchange();
  }
}

Schedule barrier(Rounds& r) {
  const std::size_t count = core::block_count(*r.call);
  for (int distance = 1; distance < r.size; distance *= 2) {
    r.send(r.around(-distance), nullptr, 0, count);
    r.receive(r.around(distance), nullptr, 0, count);
    co_await Rounds::exchange();
  }
}

}  // namespace tutti::host
