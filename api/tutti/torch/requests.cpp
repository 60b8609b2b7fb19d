#include "tutti/torch/requests.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace tutti::pytorch {

void set_reduction(Request& request, const c10d::ReduceOp& op, const at::Tensor& tensor) {
  // In the order of torch's.
  constexpr std::array ops{Op::sum,     Op::avg,    Op::prod,    Op::min,       Op::max,
                           Op::bit_and, Op::bit_or, Op::bit_xor, Op::premul_sum};
  if (op.op_ >= ops.size()) refuse("the ReduceOp is UNUSED; give another, such as SUM");
  if (!data_type_for(tensor.scalar_type()))
    refuse(c10::str("tensors of ", tensor.scalar_type(),
                    " cannot be reduced; convert them to a wider dtype"));
  request.options.op = ops.at(op.op_);
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return;
  const auto* const factor =
      dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (factor == nullptr) refuse("PREMUL_SUM has no factor; give it one");
  request.options.scale = factor->tensor_factor.defined() ? factor->tensor_factor.item<double>()
                                                          : factor->double_factor;
}

Counts counts_of(at::TensorList tensors, int ranks) {
  if (std::ssize(tensors) != ranks)
    refuse(c10::str("a list has ", tensors.size(), " tensors; give one for each of the ", ranks,
                    " ranks"));
  Counts counts(tensors.size());
  std::ranges::transform(tensors, counts.begin(), count_of);
  return counts;
}

Counts counts_of(const at::Tensor& tensor, c10::IntArrayRef splits, int ranks) {
  const std::int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
  const std::vector even(static_cast<std::size_t>(ranks), rows / ranks);
  if (splits.empty()) splits = even;
  if (std::ssize(splits) != ranks || std::ranges::min(splits) < 0 ||
      std::reduce(splits.begin(), splits.end()) != rows) {
    refuse(c10::str("a tensor of ", rows, " rows cannot be split into ", splits,
                    "; give split sizes for the ", ranks, " ranks that add up to ", rows));
  }
  const std::size_t width = rows == 0 ? 0 : count_of(tensor) / static_cast<std::size_t>(rows);
  Counts counts;
  for (const std::int64_t split : splits) counts.push_back(static_cast<std::size_t>(split) * width);
  return counts;
}

bool are_equal(const Counts& counts) {
  return std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end();
}

at::TensorList blocks_like(const at::Tensor& block, at::TensorList tensors, int ranks) {
  const Counts counts = counts_of(tensors, ranks);
  if (!are_equal(counts) || counts.front() != count_of(block)) {
    refuse(c10::str("a list has tensors of ", c10::ArrayRef(counts), " elements; give each ",
                    count_of(block)));
  }
  return tensors;
}

void require_pairs(std::size_t outputs, std::size_t inputs) {
  if (outputs != inputs)
    refuse(c10::str("a call has ", outputs, " outputs for ", inputs, " inputs; give one for each"));
}

}  // namespace tutti::pytorch
