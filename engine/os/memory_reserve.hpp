#pragma once

// Reporting that memory has run out takes memory. So the process holds some address space back,
// which it never touches. Safe from any thread.

#include <string>

namespace tutti::os {

/// Takes the reserve, unless it is held already or cannot be had.
void keep_memory_reserve() noexcept;
/// Frees the reserve. Returns "ran out of memory", with the remedy.
std::string spend_memory_reserve();

}  // namespace tutti::os
