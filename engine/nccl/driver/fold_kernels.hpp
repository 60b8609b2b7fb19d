#pragma once

// The kernels for a Fold, as PTX like the conversion kernels.

#include <array>
#include <cstdint>
#include <string>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// Each thread folds one column: an element, or for `fill` and `fold_bits` a byte.
struct FoldArguments {
  const std::byte* from;
  std::byte* to;
  core::Scalar identity;
  std::uint32_t columns;
  std::uint32_t rows;
  std::uint32_t column_bytes;
  std::uint32_t element_bytes;
  std::uint32_t op;
  std::uint32_t unused = 0;
};

inline constexpr std::array fold_kernel_names{"fill",        "fold_bits",  "choose_s32",
                                              "choose_s64",  "choose_f32", "choose_f64",
                                              "product_f32", "product_f64"};

/// The index of the fold's kernel in `fold_kernel_names`.
std::size_t kernel_of(const Fold& fold);
FoldArguments arguments_of(const Fold& fold);
/// Their entries, for the module that `conversion_kernels` starts.
std::string fold_kernels();

}  // namespace tutti::nccl
