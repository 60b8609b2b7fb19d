#include "nccl/driver/socket_interface.hpp"

#include <atomic>

#include "nccl/driver/settings.hpp"
#include "os/environment.hpp"

namespace tutti::nccl {
namespace {

constexpr const char* loopback_variable = "NCCL_SOCKET_IFNAME=lo";
std::atomic<bool> variable_is_set = false;

}  // namespace

bool has_chosen_interface() {
  return read_setting("NCCL_SOCKET_IFNAME") || read_setting("NCCL_COMM_ID");
}

std::string confine_nccl(bool loopback) {
  static const bool confined = [&] {
    if (!loopback || has_chosen_interface()) return false;
    os::add_variable(loopback_variable);
    variable_is_set = true;
    return true;
  }();
  if (loopback || !confined) return {};
  return "cannot use NCCL beyond its machine, since an earlier job of its process was on that one "
         "alone and has kept NCCL to loopback; set NCCL_SOCKET_IFNAME to the interface to use";
}

void restore_environment() {
  if (variable_is_set.exchange(false)) os::remove_variable(loopback_variable);
}

}  // namespace tutti::nccl
