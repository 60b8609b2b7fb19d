#pragma once

#include "core/work_state.hpp"
#include "nccl/communicator.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {

/// Whether `enqueue` takes temporary GPU memory for the work, which may block.
bool needs_scratch(const core::WorkState& work);

/// Puts a work's steps on a stream, with what NCCL cannot do itself: an exchange in place sends
/// from a copy, a message on registered memory goes through one, and a reduction with an Encoding
/// goes through that, a part at a time. Needs a ContextGuard.
Status enqueue(Device& device, Communicator& communicator, const core::WorkState& work,
               StreamHandle stream);

}  // namespace tutti::nccl
