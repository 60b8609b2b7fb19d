#include <algorithm>
#include <bit>

#include "host/algorithms/algorithms.hpp"
#include "host/transport/frame_header.hpp"

namespace tutti::host {
namespace {

/// This rank's position in the tree or chain, where the root is 0.
int place_of(const RoundBuilder& r) { return r.ring_neighbour(-r.call->peer); }

/// Adds one pipeline round. It receives the piece at `offset` from the rank `up` positions back,
/// and forwards the previous piece to the ranks at distances `down`, 2 * `down` and so on, below
/// `end`.
void relay(RoundBuilder& r, std::size_t offset, int up, int down, int end) {
  const core::BufferArg<std::byte>& buffer = r.call->out;
  const std::size_t total = buffer.count * size_of(r.call->type);
  if (place_of(r) != 0 && (offset == 0 || offset < total)) {
    r.receive(r.ring_neighbour(-up), buffer.data + offset, piece_at(offset, max_payload, total),
              buffer.count);
  }
  for (; offset != 0 && down < end && place_of(r) + down < r.size; down *= 2) {
    const std::size_t last = offset - max_payload;
    r.send(r.ring_neighbour(down), buffer.data + last, piece_at(last, max_payload, total),
           buffer.count);
  }
}

std::size_t end_of_pipeline(const RoundBuilder& r) {
  return std::max<std::size_t>(r.call->out.count * size_of(r.call->type), 1) + max_payload;
}

}  // namespace

Schedule broadcast_direct(RoundBuilder& r) {
  const core::BufferArg<std::byte>& buffer = r.call->out;
  const std::size_t bytes = buffer.count * size_of(r.call->type);
  if (place_of(r) != 0) {
    r.receive(r.call->peer, buffer.data, bytes, buffer.count);
  } else {
    for (int step = 1; step < r.size; ++step) {
      r.send(r.ring_neighbour(step), buffer.data, bytes, buffer.count);
    }
  }
  co_await RoundBuilder::exchange();
}

Schedule broadcast_in_tree(RoundBuilder& r) {
  const int up = static_cast<int>(std::bit_floor(index(place_of(r))));
  for (std::size_t offset = 0; offset < end_of_pipeline(r); offset += max_payload) {
    relay(r, offset, up, std::max(1, 2 * up), r.size);
    co_await RoundBuilder::exchange();
  }
}

Schedule broadcast_in_chain(RoundBuilder& r) {
  for (std::size_t offset = 0; offset < end_of_pipeline(r); offset += max_payload) {
    relay(r, offset, 1, 1, 2);
    co_await RoundBuilder::exchange();
  }
}

}  // namespace tutti::host
