#include "nccl/settings.hpp"

#include <pwd.h>
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <vector>

#include "nccl/survey.hpp"
#include "os/environment.hpp"

namespace tutti::nccl {
namespace {

/// Earlier releases take the home folder from the user's account.
constexpr int first_to_read_home = 23000;

std::string home_of_account() {
  passwd account{};
  passwd* found = nullptr;
  std::vector<char> room(16384);
  ::getpwuid_r(::getuid(), &account, room.data(), room.size(), &found);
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

void turn_graph_registration_off() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!read_setting("NCCL_GRAPH_REGISTER")) os::add_variable("NCCL_GRAPH_REGISTER=0");
  });
}

}  // namespace tutti::nccl
