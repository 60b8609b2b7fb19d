#include "os/machine.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <limits>
#include <sstream>
#include <string>
#include <utility>

#include "core/util/hash.hpp"
#include "os/files.hpp"

namespace tutti::os {

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Machine this_machine() {
  const std::string boot = read_system_file("/proc/sys/kernel/random/boot_id");
  struct stat network{};
  ::stat("/proc/thread-self/ns/net", &network);
  return {core::hash_of(boot.empty() ? host_name() : boot), network.st_ino};
}

std::vector<int> allowed_cpus() {
  // The call fails if the mask is smaller than the kernel's, which has up to 8,192 bits.
  std::array<cpu_set_t, 8> mask{};
  std::vector<int> cpus;
  ::sched_getaffinity(0, sizeof mask, mask.data());
  for (std::size_t cpu = 0; cpu < sizeof mask * CHAR_BIT; ++cpu) {
    if (CPU_ISSET(cpu % CPU_SETSIZE, &mask[cpu / CPU_SETSIZE]))
      cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int current_cpu() noexcept { return ::sched_getcpu(); }

std::size_t descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

std::size_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::size_t before = std::exchange(limit.rlim_cur, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return before;
}

// Version 2 of cgroups has both numbers in one file, and version 1 has two. No limit is "max" or
// -1.
double cpu_quota() {
  std::istringstream numbers(read_system_file("/sys/fs/cgroup/cpu.max") +
                             read_system_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") +
                             read_system_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  const bool is_limited = numbers >> quota >> period && quota > 0 && period > 0;
  return is_limited ? quota / period : std::numeric_limits<double>::infinity();
}

std::size_t memory_limit() {
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::size_t limit = 0; std::istringstream(read_system_file(path)) >> limit) return limit;
  }
  return SIZE_MAX;
}

}  // namespace tutti::os
