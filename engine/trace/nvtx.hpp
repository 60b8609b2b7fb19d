#pragma once

// NVTX ranges, which may end on another thread than they began on.

#include <cstdint>
#include <string>

namespace tutti::trace {

/// Whether a profiler has been injected into this process, and this build can talk to it.
bool profiler_is_attached();
std::uint64_t begin_range(const std::string& name);
void end_range(std::uint64_t range);

}  // namespace tutti::trace
