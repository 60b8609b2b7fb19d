#pragma once

// What the machine has, mostly for `tutti doctor`. Unlike the engine's calls, these have no fake.

#include <string>
#include <vector>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// What is there is filled in, even if there is a problem with the rest.
struct SystemInfo {
  std::string driver{};             ///< "CUDA 13.0".
  std::vector<std::string> gpus{};  ///< "NVIDIA H100, 79 GiB".
  std::string nccl{};               ///< "2.28.9".
  std::string problem{};
};

/// It creates no context.
SystemInfo system_info();

/// As ncclGetVersion gives it; 0 without NCCL.
int nccl_version();

/// Between any two kinds of memory. It needs a ContextGuard.
Status copy_now(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace tutti::nccl
