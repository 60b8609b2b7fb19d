#include "support/restrictions.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <stdexcept>

namespace test {
namespace {

/// Makes a system call fail from now on; with `second`, only if that is its second argument.
void forbid(std::uint32_t call, std::optional<std::uint32_t> second = {}) {
  constexpr auto second_at = static_cast<std::uint32_t>(offsetof(seccomp_data, args) + 8);
  std::array<sock_filter, 6> steps{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ, 0, 3, call},
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, second_at},
      {BPF_JMP | BPF_JEQ, 0, static_cast<std::uint8_t>(second ? 1 : 0), second.value_or(0)},
      {BPF_RET, 0, 0, SECCOMP_RET_ERRNO | EPERM},
      {BPF_RET, 0, 0, SECCOMP_RET_ALLOW},
  }};
  const sock_fprog program{steps.size(), steps.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    throw std::runtime_error("this kernel has no seccomp");
  }
}

void limit(int resource, rlim_t most) {
  const rlimit both{most, most};
  if (::setrlimit(resource, &both) != 0) throw std::runtime_error("setrlimit has failed");
}

}  // namespace

void restrict_process(const std::string& what) {
  if (what == "memory") {
    forbid(SYS_fallocate);
    forbid(SYS_fcntl, F_GET_SEALS);
  } else if (what == "large-memory") {
    limit(RLIMIT_FSIZE, 128U << 10U);
  } else if (what == "address-space") {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    limit(RLIMIT_AS, (pages * static_cast<rlim_t>(::getpagesize())) + (4U << 20U));
  } else if (what == "descriptors") {
    limit(RLIMIT_NOFILE, 3);
  } else if (what == "threads") {
    forbid(SYS_clone3);
    forbid(SYS_clone);
  } else if (what == "pull") {
    forbid(SYS_process_vm_readv);
  } else if (what == "io_uring") {
    forbid(SYS_io_uring_setup);
  } else {
    throw std::invalid_argument("no restriction is called " + what);
  }
}

std::string shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  std::string found;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") == std::string::npos || line.ends_with("[io_uring]")) continue;
    const auto start = std::stoull(line, nullptr, 16);
    const auto end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    found += "shares " + std::to_string((end - start) >> 10U) + " KiB of " +
             line.substr(line.rfind("  ") + 2) + "\n";
  }
  return found;
}

}  // namespace test
