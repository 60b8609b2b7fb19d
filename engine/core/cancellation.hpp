#pragma once

// The ways in which a work ends early. All need the lock.

#include <vector>

#include "core/runtime.hpp"

namespace tutti::core {

/// How long the other ranks get to say why a work is overdue.
inline constexpr Duration inquiry_time = std::chrono::milliseconds(100);

void cancel(WorkState& work);
/// Stops a work whose handle was dropped without `detach()`.
void abandon(WorkState& work);

/// Removes the waiters of an execution context that is being destroyed, and returns them for the
/// caller to complete. A work that was awaited directly there is abandoned, since its buffers may
/// be in coroutine frames that are destroyed with the context.
[[nodiscard]] std::vector<detail::Waiter*> end_waits_on(Runtime& runtime, const void* context);

/// Tells a lifecycle work to stop now, and why.
void interrupt(WorkState& work, ErrorInfo cause);

/// Makes `work` fail with `cause` after `delay`, unless it ends first or its deadline comes sooner.
/// After a link breaks, the delay gives the control plane time to name the rank that failed.
void fail_after(WorkState& work, Duration delay, ErrorInfo cause);

/// Acts on every deadline up to `limit`. `remark` is added to the cause of a timeout.
void expire(Runtime& runtime, TimePoint limit, std::string_view remark = {});

/// How long ending a `local` work waits for `CompletionHook::is_using` to become false.
inline constexpr Duration use_timeout = std::chrono::milliseconds(50);
/// Fails a work that has had no effect on any rank. If its CompletionHook is still using it, it is
/// only marked as interrupted, and ends within `use_timeout`.
void end_early(WorkState& work, const ErrorInfo& cause);

}  // namespace tutti::core
