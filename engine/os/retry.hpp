#pragma once

#include <cerrno>

namespace tutti::os {

/// Makes a system call again for as long as a signal's handler interrupts it.
auto retry_interrupted(const auto& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace tutti::os
