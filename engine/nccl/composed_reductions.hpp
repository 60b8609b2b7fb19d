#pragma once

// The reductions that NCCL lacks, or would get wrong, made of NCCL calls and tutti's own kernels.

#include "nccl/communicator.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {

constexpr bool is_composed(const NcclOp& nccl_op) noexcept {
  return nccl_op.encoding != Encoding::none || core::is_scan(nccl_op.kind);
}

/// Whether `enqueue_composed` takes temporary memory for it.
constexpr bool composes_in_scratch(const NcclOp& nccl_op) noexcept {
  return is_composed(nccl_op) &&
         (nccl_op.kind != core::Kind::all_reduce || nccl_op.encoding == Encoding::gathered ||
          encoded(nccl_op.encoding, nccl_op.type).bytes() != size_of(nccl_op.type));
}

/// Enqueues it in parts, which bounds the temporary memory. Needs a ContextGuard.
Status enqueue_composed(Device& device, Communicator& communicator, const core::GroupInfo& group,
                        const NcclOp& nccl_op, StreamHandle stream);

}  // namespace tutti::nccl
