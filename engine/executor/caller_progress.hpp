#pragma once

#include "core/lock.hpp"

namespace tutti::executor {

/// Polls for a pending work on the calling thread, if it is a host operation and the engine has
/// nothing else to do. It returns when the work has ended, at `deadline`, or when it is time to
/// sleep, and the loop then takes over.
///
/// `same_engine` says that this thread's previous `sync()` was on this engine too. If it also comes
/// directly after the call, the next work is expected to get one as well, and the loop stands by.
/// A thread that overlaps its works with computing, or with other engines' works, needs the loop.
void progress_on_caller(core::Lock& lock, core::WorkState& work, bool same_engine,
                        core::TimePoint deadline);

}  // namespace tutti::executor
