#pragma once

// At exit, CUDA and NCCL unload their code. That hangs if a kernel is waiting for a peer, and
// crashes if a thread is still inside them. So tutti runs an exit handler before theirs.

#include <functional>
#include <memory>

#include "os/blocking_pool.hpp"

namespace tutti::os {

/// At exit, calls `stop` and gives the pool's tasks two seconds to finish. If they do not, it calls
/// `exit_now` with the original status. It forgets both once the pool is gone, and does nothing in
/// a forked child.
void guard_exit(const std::shared_ptr<BlockingPool>& blocking_pool, std::function<void()> stop);

/// Puts the handler ahead of all that have been registered so far. The vendors register theirs at
/// their first use.
void renew_exit_guard();

/// Whether that handler has run, after which no vendor call may start.
bool exiting();

/// Flushes the standard streams and ends the process, running no destructor and no exit handler.
[[noreturn]] void exit_now(int status);

}  // namespace tutti::os
