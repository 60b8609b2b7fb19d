#pragma once

// At exit, CUDA and NCCL unload their code. That hangs beside a kernel that waits for a peer, and
// crashes under a thread that is still inside them. So a handler runs before theirs.

#include <functional>
#include <memory>

#include "os/blocking_pool.hpp"

namespace tutti::os {

/// At exit, calls `stop` and gives `blocking_pool` two seconds to finish. If they do not, it
/// flushes the standard streams and ends the process there, with the status that it was exiting
/// with. It forgets both once `blocking_pool` is gone, and does nothing in a forked child.
void guard_exit(const std::shared_ptr<BlockingPool>& blocking_pool, std::function<void()> stop);

/// Puts the handler ahead of all that have been registered so far. The vendors register theirs at
/// their first use.
void renew_exit_guard();

/// Whether that handler has run, after which no vendor call may start.
bool exiting();

/// Flushes the standard streams and ends the process, running no destructor and no exit handler.
[[noreturn]] void exit_now(int status);

}  // namespace tutti::os
