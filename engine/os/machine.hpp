#pragma once

// What this process can tell about where it runs.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::os {

/// The same for all processes on one running kernel, whatever their containers.
std::uint64_t kernel_id();
/// Tells apart the network namespaces of one kernel.
std::uint64_t network_id();

/// The processors that this thread may run on, in order.
std::vector<int> allowed_cpus();
/// How many descriptors this process may have open.
std::size_t descriptor_limit();
/// The memory limit of this process's container; SIZE_MAX if it sees none.
std::size_t memory_limit();

}  // namespace tutti::os
