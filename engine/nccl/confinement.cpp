#include "nccl/confinement.hpp"

#include <fstream>

#include "core/text.hpp"
#include "os/environment.hpp"

namespace tutti::nccl {
namespace {

bool sets_interface(const std::string& file) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with("NCCL_SOCKET_IFNAME=") || line.starts_with("NCCL_COMM_ID=")) return true;
  }
  return false;
}

}  // namespace

bool has_chosen_interface() {
  const char* const file = os::read_variable("NCCL_CONF_FILE");
  const char* const home = os::read_variable("HOME");
  return os::read_variable("NCCL_SOCKET_IFNAME") != nullptr ||
         os::read_variable("NCCL_COMM_ID") != nullptr || sets_interface("/etc/nccl.conf") ||
         sets_interface(file != nullptr ? file
                                        : core::text(home != nullptr ? home : "", "/.nccl.conf"));
}

std::string confine_nccl(bool loopback) {
  static const bool confined = [&] {
    if (!loopback || has_chosen_interface()) return false;
    os::add_variable("NCCL_SOCKET_IFNAME=lo");
    return true;
  }();
  if (loopback || !confined) return {};
  return "cannot use NCCL beyond its machine, since an earlier job of its process was on that one "
         "alone and has kept NCCL to loopback; set NCCL_SOCKET_IFNAME to the interface to use";
}

}  // namespace tutti::nccl
