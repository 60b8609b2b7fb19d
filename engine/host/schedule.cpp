#include "host/schedule.hpp"

#include "host/algorithms.hpp"
#include "host/header.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t kib = 1024;
constexpr std::size_t round_bytes = 1024 * kib;
/// Up to this much from all ranks together, fewer rounds beat less traffic.
constexpr std::size_t gather_limit = 128 * kib;

}  // namespace

std::size_t Rounds::piece() const noexcept {
  const std::size_t even = round_bytes / static_cast<std::size_t>(size) / kib * kib;
  return std::clamp(even, 4 * kib, max_payload);
}

Schedule plan(Rounds& rounds) {
  using enum core::Kind;
  const core::Call& call = *rounds.call;
  switch (call.kind) {
    case all_reduce:
      if (call.in.count * size_of(call.type) <=
          gather_limit / static_cast<std::size_t>(rounds.size)) {
        return gather_then_reduce(rounds);
      }
      return reduce_in_shares(rounds);
    case reduce: return reduce_in_shares(rounds);
    case reduce_scatter:
    case reduce_scatter_v: return host::reduce_scatter(rounds);
    case broadcast: return host::broadcast(rounds);
    case barrier: return host::barrier(rounds);
    default: return exchange_blocks(rounds);
  }
}

}  // namespace tutti::host
