#pragma once

// Which block each rank sends to which peer in all_gather, all_to_all, gather, scatter and their
// `_v` forms.

#include <optional>

#include "core/work_state.hpp"

namespace tutti::core {

namespace routing {
template <class Byte>
std::optional<Block> block_for(const WorkState& work, const BufferArg<Byte>& arg, Shape shape,
                               int peer, bool is_routed) {
  if (!is_routed) return {};
  return shape == Shape::one ? Block{0, arg.count} : work.block(arg, peer);
}
}  // namespace routing

constexpr bool flows(Root root, int root_rank, int from, int to) noexcept {
  return (root != Root::in || from == root_rank) && (root != Root::out || to == root_rank);
}

/// The part of `in` that `rank` sends to `peer`, if any. `peer` may be `rank` itself.
inline std::optional<Block> outgoing_block(const WorkState& work, const Call& call, int rank,
                                           int peer) {
  const KindTraits& kind = traits(call.kind);
  return routing::block_for(work, call.in, kind.in, peer, flows(kind.root, call.peer, rank, peer));
}

/// The part of `out` that `rank` receives from `peer`, if any.
inline std::optional<Block> incoming_block(const WorkState& work, const Call& call, int rank,
                                           int peer) {
  const KindTraits& kind = traits(call.kind);
  return routing::block_for(work, call.out, kind.out, peer,
                            flows(kind.root, call.peer, peer, rank));
}

/// An all_to_all in place: each block is overwritten by the one that comes back for it.
inline bool swaps_in_place(const Call& call) noexcept {
  return (call.kind == Kind::all_to_all || call.kind == Kind::all_to_all_v) &&
         call.in.data == call.out.data && call.in.count != 0 && call.out.count != 0;
}

}  // namespace tutti::core
