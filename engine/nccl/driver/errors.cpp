#include "nccl/driver/errors.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace tutti::nccl {

bool is_own_system_error(std::string_view text) {
  const auto has = [&](std::string_view words) { return text.find(words) != text.npos; };
  const auto names = [&](int error) { return has(std::generic_category().message(error)); };
  return std::ranges::any_of(std::array{ENOMEM, EMFILE, ENFILE, ENOSPC}, names) ||
         std::ranges::any_of(std::array{"Failed to malloc", "Allocation failed", "pthread_create",
                                        "create shared memory", "No usable listening interface"},
                             has);
}

}  // namespace tutti::nccl
