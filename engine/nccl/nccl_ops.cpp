#include "nccl/nccl_ops.hpp"

#include <algorithm>

#include "core/block_routing.hpp"
#include "core/group_state.hpp"
#include "core/util/hash.hpp"
#include "nccl/composed_reductions.hpp"

namespace tutti::nccl {
namespace {

using core::Block;
using core::Call;
using core::Kind;

Encoding encoding_of(const core::WorkState& work, const Call& call) {
  if (!core::traits(call.kind).reduces) return Encoding::none;
  const bool is_copy = work.group->size() == 1 && call.op != Op::premul_sum;
  if (is_copy) return call.wide ? Encoding::widened : Encoding::none;
  return nccl::encoding_of(call.type, call.op, call.wide);
}

/// Uses sends and receives, which all NCCL versions have, and which NCCL's all-to-all uses too.
[[gnu::noinline]] void lower_exchange(const core::WorkState& work, const Call& call,
                                      std::vector<NcclOp>& ops) {
  const int rank = work.group->rank;
  const std::size_t width = size_of(call.type);
  for (int peer = 0; peer < work.group->size(); ++peer) {
    const Block from = core::outgoing_block(work, call, rank, peer).value_or(Block{});
    // A resizable output gets its real blocks at the launch.
    const Block to = work.resizable != nullptr
                         ? Block{0, 1}
                         : core::incoming_block(work, call, rank, peer).value_or(Block{});
    const std::byte* const in = call.in.data + (from.offset * width);
    std::byte* const out = call.out.data + (to.offset * width);
    if (peer == rank && in == out && work.resizable == nullptr) continue;
    if (from.count != 0) ops.push_back({Kind::send, call.type, {}, peer, in, nullptr, from.count});
    if (to.count != 0) ops.push_back({Kind::recv, call.type, {}, peer, nullptr, out, to.count});
  }
}

/// A broadcast from each rank, or a reduce to each.
[[gnu::noinline]] void lower_by_root(const core::WorkState& work, const Call& call,
                                     std::vector<NcclOp>& ops) {
  const bool gathers = call.kind == Kind::all_gather_v;
  for (int root = 0; root < work.group->size(); ++root) {
    const Block block = gathers ? work.block(call.out, root) : work.block(call.in, root);
    const std::size_t start = block.offset * size_of(call.type);
    if (block.count == 0) continue;
    const bool own = root == work.group->rank;
    if (gathers) {
      std::byte* const out = call.out.data + start;
      ops.push_back(
          {Kind::broadcast, call.type, {}, root, own ? call.in.data : out, out, block.count});
    } else {
      ops.push_back({Kind::reduce, call.type, call.op, root, call.in.data + start,
                     own ? call.out.data : nullptr, block.count, call.scale,
                     encoding_of(work, call)});
    }
  }
}

std::size_t peer_slot(const NcclOp& nccl_op) {
  return (2 * static_cast<std::size_t>(nccl_op.peer)) + (nccl_op.kind == Kind::send ? 0 : 1);
}

/// One hash of all the collectives, since NCCL plans them together. 0 if there are none.
std::uint64_t signature(std::span<const NcclOp> ops) {
  std::uint64_t hash = 0;
  for (const NcclOp& nccl_op : ops) {
    if (!core::is_message(nccl_op.kind)) {
      hash = core::mix(hash, nccl_op.kind, nccl_op.type, nccl_op.op, nccl_op.peer, nccl_op.count,
                       nccl_op.encoding, nccl_op.is_symmetric);
    }
  }
  return hash;
}

}  // namespace

void use_nccl_type(NcclOp& nccl_op) {
  const DataType type = nccl_op.type;
  if (core::is_nccl_type(type) || is_composed(nccl_op)) return;
  nccl_op.type = core::is_complex(type) ? core::value_type(type) : DataType::uint8;
  nccl_op.count *= size_of(type) / size_of(nccl_op.type);
  if (type != DataType::boolean || !core::traits(nccl_op.kind).reduces) return;
  const Op op = nccl_op.op;
  nccl_op.op = op == Op::prod || op == Op::min || op == Op::bit_and ? Op::min : Op::max;
}

void lower(const core::WorkState& work, std::vector<NcclOp>& ops) {
  for (const Call& call : work.calls) {
    const bool by_output = call.kind == Kind::reduce_scatter || call.kind == Kind::recv;
    const std::size_t count = by_output ? call.out.count : call.in.count;
    if (core::is_exchange(call.kind)) {
      lower_exchange(work, call, ops);
    } else if (call.kind == Kind::all_gather_v || call.kind == Kind::reduce_scatter_v) {
      lower_by_root(work, call, ops);
    } else if (count != 0 || core::is_message(call.kind)) {
      ops.push_back({call.kind, call.type, call.op, call.peer, call.in.data, call.out.data, count,
                     call.scale, encoding_of(work, call)});
    }
  }
  for (NcclOp& nccl_op : ops) {
    // With one rank, almost any reduction is a copy. That also avoids NCCL's one-rank kernel for
    // `avg`, which does not support fp8.
    if (work.group->size() == 1 && nccl_op.op != Op::premul_sum &&
        !core::is_message(nccl_op.kind) && nccl_op.kind != Kind::exclusive_scan) {
      if (nccl_op.kind == Kind::scan) nccl_op.kind = Kind::all_reduce;
      nccl_op.op = Op::sum;
      nccl_op.is_copy = true;
    }
    use_nccl_type(nccl_op);
  }
}

void mark_batch(std::span<Call> calls) {
  const auto count = std::ranges::count_if(calls, is_native_collective, &Call::kind);
  for (Call& call : calls) {
    if (is_native_collective(call.kind)) call.batched = static_cast<std::uint16_t>(count - 1);
  }
}

bool ConnectedPathCache::contains(std::span<const NcclOp> ops) const {
  const std::uint64_t hash = signature(ops);
  return (hash == 0 || collectives_[hash % collectives_.size()] == hash) &&
         std::ranges::all_of(ops, [&](const NcclOp& nccl_op) {
           return !core::is_message(nccl_op.kind) || peers_[peer_slot(nccl_op)];
         });
}

void ConnectedPathCache::insert(std::span<const NcclOp> ops) {
  if (const std::uint64_t hash = signature(ops)) collectives_[hash % collectives_.size()] = hash;
  for (const NcclOp& nccl_op : ops) {
    if (core::is_message(nccl_op.kind)) peers_[peer_slot(nccl_op)] = true;
  }
}

}  // namespace tutti::nccl
