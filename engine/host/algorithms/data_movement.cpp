#include <algorithm>
#include <optional>

#include "core/block_routing.hpp"
#include "core/signature.hpp"
#include "host/algorithms/algorithms.hpp"

namespace tutti::host {

using core::Block;
using core::Call;

namespace {

constexpr std::size_t in_place_scratch = std::size_t{512} << 10U;

/// The piece at `offset` of a block, in bytes. An empty block still has one empty piece, so that a
/// mismatch is detected.
std::optional<Block> piece_of(const RoundBuilder& r, const Block& block, std::size_t offset) {
  const std::size_t width = size_of(r.call->type);
  const std::size_t bytes = piece_at(offset, RoundBuilder::largest_piece(), block.count * width);
  if (bytes == 0 && offset != 0) return {};
  return Block{(block.offset * width) + offset, bytes};
}

}  // namespace

Schedule all_to_all(RoundBuilder& r) {
  constexpr std::size_t stripe_bytes = std::size_t{2} << 20U;
  const std::size_t stripe =
      stripe_bytes / RoundBuilder::largest_piece() * RoundBuilder::largest_piece();
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const Block own = r.work->block(call.in, r.rank);
  r.copy = {call.in.data + (own.offset * width),
            call.out.data + (r.work->block(call.out, r.rank).offset * width), own.count * width};
  for (std::size_t start = 0, longest = 1; start < longest; start += stripe) {
    for (int step = 1; step < r.size; ++step) {
      const Block given = r.work->block(call.in, r.ring_neighbour(step));
      const Block taken = r.work->block(call.out, r.ring_neighbour(-step));
      longest = std::max({longest, given.count * width, taken.count * width});
      for (std::size_t offset = start; offset < std::min(start + stripe, longest);
           offset += RoundBuilder::largest_piece()) {
        if (const auto piece = piece_of(r, given, offset))
          r.send(r.ring_neighbour(step), call.in.data + piece->offset, piece->count, given.count);
        if (const auto piece = piece_of(r, taken, offset))
          r.receive(r.ring_neighbour(-step), call.out.data + piece->offset, piece->count,
                    taken.count);
      }
    }
    co_await RoundBuilder::exchange();
  }
}

// An incoming piece replaces one that may still be being sent, so it waits in scratch memory. A
// round exchanges as many pieces as fit there. Both ranks of a pair reach each other at the same
// step, so there is no deadlock.
Schedule all_to_all_in_place(RoundBuilder& r) {
  constexpr std::size_t alignment = 64;
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  const auto partner = [&](int step) { return (step + r.size - r.rank) % r.size; };
  std::size_t longest = 1;
  for (int peer = 0; peer < r.size; ++peer)
    longest = std::max(longest, r.work->block(call.out, peer).count * width);
  const std::size_t slot =
      (std::min(longest, RoundBuilder::largest_piece()) + alignment - 1) / alignment * alignment;
  const std::size_t slots = std::min(in_place_scratch / slot, index(r.size));
  std::byte* const scratch = r.scratch(slot * slots);

  for (std::size_t offset = 0; offset < longest; offset += RoundBuilder::largest_piece()) {
    for (int step = 0; step < r.size;) {
      const int first = step;
      for (; step < r.size && r.receives.size() < slots; ++step) {
        const Block block = r.work->block(call.out, partner(step));
        const auto piece = piece_of(r, block, offset);
        if (!piece || partner(step) == r.rank) continue;
        r.send(partner(step), call.in.data + piece->offset, piece->count, block.count);
        r.receive_in_place(partner(step), scratch + (slot * r.receives.size()), piece->count,
                           block.count);
      }
      co_await RoundBuilder::exchange();
      for (int done = first; done < step; ++done) {
        const auto piece = piece_of(r, r.work->block(call.out, partner(done)), offset);
        if (piece && partner(done) != r.rank)
          std::copy_n(r.source(partner(done)), piece->count, call.out.data + piece->offset);
      }
    }
  }
}

// An empty block is still sent, so that a mismatch is detected.
Schedule exchange_direct(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t width = size_of(call.type);
  for (int step = 0; step < r.size; ++step) {
    const int to = r.ring_neighbour(step);
    const int from = r.ring_neighbour(-step);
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
  co_await RoundBuilder::exchange();
}

void double_blocks(RoundBuilder& r, std::byte* blocks, std::size_t each, std::size_t total,
                   int have) {
  const int moving = std::min(have, r.size - have);
  // The blocks starting at `first` form two ranges if they wrap around.
  const auto stretches = [&](int first, const auto& add) {
    const int straight = std::min(moving, r.size - first);
    const std::size_t start = std::min(each * index(first), total);
    add(blocks + start, piece_at(start, each * index(straight), total));
    if (straight < moving) add(blocks, piece_at(0, each * index(moving - straight), total));
  };
  stretches(r.rank, [&](const std::byte* data, std::size_t bytes) {
    r.send(r.ring_neighbour(-have), data, bytes, r.call->in.count);
  });
  stretches(r.ring_neighbour(have), [&](std::byte* data, std::size_t bytes) {
    r.receive(r.ring_neighbour(have), data, bytes, r.call->in.count);
  });
}

Schedule all_gather_bruck(RoundBuilder& r) {
  const Call& call = *r.call;
  const std::size_t each = call.in.count * size_of(call.type);
  r.copy = {call.in.data, call.out.data + (each * index(r.rank)), each};
  co_await RoundBuilder::exchange();
  for (int have = 1; have < r.size; have *= 2) {
    double_blocks(r, call.out.data, each, each * index(r.size), have);
    co_await RoundBuilder::exchange();
  }
}

Schedule barrier(RoundBuilder& r) {
  const std::size_t count = core::block_count(*r.call);
  for (int distance = 1; distance < r.size; distance *= 2) {
    r.send(r.ring_neighbour(-distance), nullptr, 0, count);
    r.receive(r.ring_neighbour(distance), nullptr, 0, count);
    co_await RoundBuilder::exchange();
  }
}

}  // namespace tutti::host
