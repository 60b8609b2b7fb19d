#pragma once

// An aborted NCCL kernel ends normally, over garbage, and can make its peers' kernels do the same.
// These times keep any rank from taking that for a success.

#include <chrono>

#include "core/time.hpp"

namespace tutti::nccl {

/// A rank that fails a group tells the others, and waits this long before it stops its kernels.
inline constexpr core::Duration fence = std::chrono::milliseconds(40);
/// A rank believes an event only if it has seen, this recently, that no such notice waits for it.
/// What is left of the fence is the time that a notice has to travel.
inline constexpr core::Duration lease = std::chrono::milliseconds(5);

/// How long past its deadline a failed work waits for the GPU to let go of its buffers.
inline constexpr core::Duration release_grace = std::chrono::milliseconds(150);
/// And how long at least and at most, from the failure.
inline constexpr core::Duration shortest_release_wait = std::chrono::milliseconds(100);
inline constexpr core::Duration longest_release_wait = std::chrono::seconds(1);

/// CUDA tells NCCL and tutti of a graph's end one after the other, in no promised order.
inline constexpr core::Duration graph_end_grace = std::chrono::milliseconds(20);

/// How long an error from NCCL's network waits for the notice that names the rank at fault.
inline constexpr core::Duration notice_grace = std::chrono::milliseconds(500);

}  // namespace tutti::nccl
