#pragma once

// What the machine has, mostly for `tutti doctor`. Unlike the engine's calls, these have no fake.

#include <string>
#include <vector>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// Whatever was found is filled in, even if `problem` is set.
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

/// Copies synchronously between any two kinds of memory. Needs a ContextGuard.
Status copy_now(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace tutti::nccl
