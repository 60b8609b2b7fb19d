#include "nccl/confinement.hpp"

#include "nccl/settings.hpp"
#include "os/environment.hpp"

namespace tutti::nccl {

bool has_chosen_interface() {
  return read_setting("NCCL_SOCKET_IFNAME") || read_setting("NCCL_COMM_ID");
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
