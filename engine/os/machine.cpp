#include "os/machine.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <fstream>
#include <string>

#include "core/hash.hpp"
#include "os/socket.hpp"

namespace tutti::os {

std::uint64_t kernel_id() {
  std::string name;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> name)) name = host_name();
  return core::hash_of(name);
}

std::uint64_t network_id() {
  struct stat status{};
  ::stat("/proc/thread-self/ns/net", &status);
  return status.st_ino;
}

std::vector<int> allowed_cpus() {
  cpu_set_t set{};
  std::vector<int> cpus;
  ::sched_getaffinity(0, sizeof set, &set);
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

std::size_t descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

std::size_t memory_limit() {
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::size_t limit = 0; std::ifstream(path) >> limit) return limit;
  }
  return SIZE_MAX;
}

}  // namespace tutti::os
