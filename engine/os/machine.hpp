#pragma once

// What this process can tell about where it runs.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tutti::os {

std::string host_name();

/// Containers with networks of their own count as machines.
struct Machine {
  std::uint64_t kernel = 0;   ///< The same on one running kernel, whatever the container.
  std::uint64_t network = 0;  ///< Tells apart the network namespaces of one kernel.

  auto operator<=>(const Machine&) const = default;
};
void fields(auto& wire, Machine& m) { wire(m.kernel, m.network); }

Machine this_machine();

/// The processors that this thread may run on, in order.
std::vector<int> allowed_cpus();
/// The processor that this thread is on.
int current_cpu() noexcept;
/// How many descriptors this process may have open.
std::size_t descriptor_limit();
/// Raises that to the hard limit, and returns what it was.
std::size_t raise_descriptor_limit();
/// How many processors' worth of time this process's container may use; infinite if it sees no
/// limit.
double cpu_quota();
/// The memory limit of this process's container; SIZE_MAX if it sees none.
std::size_t memory_limit();

}  // namespace tutti::os
