#pragma once

// The ways in which a work ends early. All need the lock.

#include <vector>

#include "core/runtime.hpp"

namespace tutti::core {

/// How long the other ranks get to say why a work is overdue.
inline constexpr Duration inquiry_time = std::chrono::milliseconds(100);

void cancel(WorkState& work);
/// Its handle was dropped without `detach()`.
void abandon(WorkState& work);

/// An execution context is dying. A work that is awaited directly there is abandoned, since its
/// buffers may lie in the frames that go with it. Returns the waiters, for the caller to complete.
[[nodiscard]] std::vector<detail::Waiter*> end_waits_on(Runtime& runtime, const void* context);

/// Tells a lifecycle work to stop now, and why.
void interrupt(WorkState& work, ErrorInfo cause);

/// Makes `work` fail with `cause` after `delay`, unless it ends first or its deadline comes sooner.
/// A broken link uses this, so that the notice that names the rank at fault can overtake it.
void fail_after(WorkState& work, Duration delay, ErrorInfo cause);

/// Acts on every deadline up to `limit`. `remark` is added to the cause of a timeout.
void expire(Runtime& runtime, TimePoint limit, std::string_view remark = {});

/// How long the end of a task waits for its CompletionHook to stop using it.
inline constexpr Duration use_timeout = std::chrono::milliseconds(50);
/// Ends a work that has had no effect. If its CompletionHook is using it, it is only interrupted.
void end_early(WorkState& work, const ErrorInfo& cause);

}  // namespace tutti::core
