#include "soak/holdings.hpp"

#include <fcntl.h>

#include <filesystem>
#include <fstream>

#include "core/util/text.hpp"

namespace soak {

Holdings Holdings::look() {
  Holdings all;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (!std::getline(std::ifstream(thread.path() / "comm"), name)) continue;
    ++(name == "NCCL BootstrapR" ? all.of_nccl : all.kinds["thread " + name]);
  }
  std::error_code gone;
  for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
    const std::string target = std::filesystem::read_symlink(descriptor, gone);
    const std::string kind = target.substr(0, target.find(":["));
    const int flags = ::fcntl(std::stoi(descriptor.path().filename()), F_GETFD);
    ++(kind == "socket" && flags == 0 ? all.of_nccl : all.kinds["descriptor of " + kind]);
  }
  return all;
}

std::string Holdings::growth_since(const Holdings& start) const {
  std::string words;
  for (const auto& [kind, count] : kinds) {
    const int more = count - (start.kinds.contains(kind) ? start.kinds.at(kind) : 0);
    if (more > 0)
      words += tutti::core::format("{}{} of: {}", words.empty() ? "" : ", ", more, kind);
  }
  return words;
}

}  // namespace soak
