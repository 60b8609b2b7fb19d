#pragma once

#include <atomic>

namespace tutti::core {

/// Incremented in the child at each `fork`. An object made under another value belongs to the
/// parent: its threads are gone and its locks may be held, so the child must leave it alone.
inline std::atomic<unsigned> fork_count = 0;

}  // namespace tutti::core
