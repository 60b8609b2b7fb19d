#pragma once

// For each Encoding that changes values, a kernel that encodes and one that decodes. They are
// PTX, which the driver compiles for its GPU, so that building tutti takes no CUDA compiler.

#include <array>
#include <cstdint>
#include <string>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// Each thread converts one element.
struct KernelArguments {
  const std::byte* from;
  std::byte* to;
  std::uint64_t pitch;
  std::uint64_t sign;     ///< The element's sign bit; 0 if it is unsigned.
  std::uint64_t largest;  ///< A float's largest bit pattern that is not a NaN, without sign.
  std::uint64_t nan;      ///< The integer that a NaN is encoded as.
  std::uint32_t count;
  std::uint32_t columns;
  std::uint32_t from_bytes;
  std::uint32_t to_bytes;
  std::uint32_t divisor;
  float scale;
};

inline constexpr std::array kernel_names{"widen", "narrow", "order", "unorder", "extend", "divide"};

/// The index of the conversion's kernel in `kernel_names`.
std::size_t kernel_of(const Conversion& conversion);
KernelArguments arguments_of(const Conversion& conversion);
std::string conversion_kernels();

}  // namespace tutti::nccl
