#pragma once

#include <chrono>

#include "core/util/time.hpp"

namespace tutti::nccl {

/// How long past its deadline a failed work waits for the GPU to let go of its buffers.
inline constexpr core::Duration release_grace = std::chrono::milliseconds(150);
/// The bounds of that wait, counted from the failure.
inline constexpr core::Duration min_release_wait = std::chrono::milliseconds(100);
inline constexpr core::Duration max_release_wait = std::chrono::seconds(1);

/// How long a finalize may take once no other rank has the group open.
inline constexpr core::Duration finalize_grace = std::chrono::milliseconds(500);

/// How long an error from NCCL's network waits for the notice that names the rank at fault.
inline constexpr core::Duration notice_grace = std::chrono::milliseconds(500);

}  // namespace tutti::nccl
