#include "nccl/driver/settings.hpp"

#include <pwd.h>
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <vector>

#include "nccl/driver/system_info.hpp"
#include "os/environment.hpp"

namespace tutti::nccl {
namespace {

/// Earlier releases take the home folder from the user's account.
constexpr int first_to_read_home = 23000;
/// Earlier releases order the launches of all communicators in the process, or of none.
constexpr int first_to_order_by_communicator = 23100;

std::string home_of_account() {
  passwd account{};
  passwd* found = nullptr;
  std::vector<char> scratch(16384);
  ::getpwuid_r(::getuid(), &account, scratch.data(), scratch.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

std::optional<std::string> find_setting(const std::string& name, int version,
                                        const char* (*read_variable)(const char*)) {
  if (const char* const value = read_variable(name.c_str())) return value;
  const auto variable = [&](const char* of) {
    const char* const value = read_variable(of);
    return std::string(value != nullptr ? value : "");
  };
  std::string own = variable("NCCL_CONF_FILE");
  if (own.empty()) {
    own = (version >= first_to_read_home ? variable("HOME") : home_of_account()) + "/.nccl.conf";
  }
  for (const std::string& file : {own, std::string("/etc/nccl.conf")}) {
    std::ifstream in(file);
    for (std::string line; std::getline(in, line);) {
      if (line.starts_with(name + "=")) return line.substr(name.size() + 1);
    }
  }
  return {};
}

std::optional<std::string> read_setting(const std::string& name) {
  return find_setting(name, nccl_version(), os::read_variable);
}

std::vector<const char*> safe_settings(int version, bool (*is_set)(const std::string& name)) {
  std::vector settings{
      // NCCL would keep a destroyed graph's registrations, and use old pages for a new buffer.
      "NCCL_GRAPH_REGISTER=0",
      // A message would pass through a third rank's proxy, which ends when that rank leaves.
      "NCCL_P2P_PXN_LEVEL=0",
      // A forked child's exit would stop the RAS thread, and the parent would then abort on exit.
      "NCCL_RAS_ENABLE=0"};
  // Two groups' kernels could start in different orders on two GPUs, and block each other. The
  // program's own threads may still launch at the same time.
  if (version < first_to_order_by_communicator && !is_set("NCCL_LAUNCH_ORDER_IMPLICIT") &&
      !is_set("NCCL_MULTI_RANK_GPU_ENABLE")) {
    settings.insert(settings.end(), {"NCCL_LAUNCH_ORDER_IMPLICIT=1", "NCCL_LAUNCH_RACE_FATAL=0"});
  }
  std::erase_if(settings, [&](std::string_view setting) {
    return is_set(std::string(setting.substr(0, setting.find('='))));
  });
  return settings;
}

void apply_safe_settings() {
  static std::once_flag once;
  std::call_once(once, [] {
    const auto is_set = [](const std::string& name) { return read_setting(name).has_value(); };
    for (const char* setting : safe_settings(nccl_version(), is_set)) os::add_variable(setting);
  });
}

}  // namespace tutti::nccl
