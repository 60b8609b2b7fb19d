#pragma once

#include "core/work_state.hpp"
#include "nccl/communicator.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {

/// Whether `enqueue` takes temporary GPU memory for the work, which may block.
bool needs_scratch(const core::WorkState& work);

/// Whether `enqueue` would only pass the work's operations on to NCCL.
bool is_plain(const core::WorkState& work);

/// Puts a work's NCCL operations on a stream, and adds what NCCL cannot do itself. An in-place
/// exchange sends from a copy, a message on registered memory is staged through a copy, and a
/// reduction that NCCL lacks is composed. Needs a ContextGuard.
Status enqueue(Device& device, Communicator& communicator, const core::WorkState& work,
               StreamHandle stream);

}  // namespace tutti::nccl
