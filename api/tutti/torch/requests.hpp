#pragma once

// From the arguments of torch's calls to tutti's.

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "tutti/torch/issuer.hpp"

namespace tutti::pytorch {

template <class TorchOptions>
Request request_for(c10d::OpType type, const char* title, const TorchOptions& opts) {
  return {.type = type,
          .title = title,
          .options = {.timeout = opts.timeout == c10d::kUnsetTimeout ? Timeout() : opts.timeout},
          .is_async = opts.asyncOp};
}

/// Refuses a tensor that has no arithmetic.
void set_reduction(Request& request, const c10d::ReduceOp& op, const at::Tensor& tensor);

/// Torch passes even one tensor in a list.
template <class T>
const T& only(const std::vector<T>& list) {
  if (list.size() != 1)
    refuse(c10::str("a call has ", list.size(),
                    " tensors or lists where it takes one; make a call for each"));
  return list.front();
}

using Counts = std::vector<std::size_t>;

/// Refuses a list that does not have a tensor for each of the `ranks`.
Counts counts_of(at::TensorList tensors, int ranks);
/// For `all_to_all_single`, which divides a tensor by rows. With no `splits`, it divides evenly.
Counts counts_of(const at::Tensor& tensor, c10::IntArrayRef splits, int ranks);
bool are_equal(const Counts& counts);
/// Refuses a list that does not have a tensor of the size of `block` for each of the `ranks`.
at::TensorList blocks_like(const at::Tensor& block, at::TensorList tensors, int ranks);
void require_pairs(std::size_t outputs, std::size_t inputs);

}  // namespace tutti::pytorch
