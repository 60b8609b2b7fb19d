// The sum of sparse tensors: each rank gathers all indices and values, and adds them up.

#include <ATen/ATen.h>
#include <c10/util/hash.h>

#include <cstring>

#include "tutti/torch/backend.hpp"
#include "tutti/torch/requests.hpp"

namespace tutti::pytorch {
namespace {

struct SparseBlocks {
  std::vector<std::byte> own;
  std::vector<std::byte> all;
  Counts sizes;  ///< In bytes. It stays empty if the gathering fails.
};

std::vector<std::byte> pack_sparse(const at::Tensor& tensor) {
  const at::Tensor coalesced = tensor.detach().coalesce().cpu();
  std::vector<std::byte> bytes;
  for (const at::Tensor& part :
       {coalesced._indices().contiguous(), coalesced._values().contiguous()}) {
    const auto* const data = static_cast<const std::byte*>(part.const_data_ptr());
    bytes.insert(bytes.end(), data, data + part.nbytes());
  }
  return bytes;
}

at::Tensor unpack_sparse(std::span<const std::byte> bytes, const at::Tensor& like) {
  std::vector<std::int64_t> shape =
      like.sizes().slice(static_cast<std::size_t>(like.sparse_dim())).vec();
  const std::int64_t entry_bytes =
      (like.sparse_dim() * 8) + (c10::multiply_integers(shape) * like.element_size());
  const std::int64_t entries = bytes.empty() ? 0 : std::ssize(bytes) / entry_bytes;
  shape.insert(shape.begin(), entries);
  const at::Tensor indices = at::empty({like.sparse_dim(), entries}, at::kLong);
  const at::Tensor values = at::empty(shape, like.scalar_type());
  std::copy_n(bytes.data(), indices.nbytes(), static_cast<std::byte*>(indices.data_ptr()));
  std::copy_n(bytes.data() + indices.nbytes(), values.nbytes(),
              static_cast<std::byte*>(values.data_ptr()));
  return at::_sparse_coo_tensor_unsafe(indices, values, like.sizes(),
                                       values.options().layout(at::kSparse));
}

void sum_sparse(const SparseBlocks& blocks, const at::Tensor& tensor) {
  std::span<const std::byte> rest = blocks.all;
  at::Tensor sum;
  for (const std::size_t size : blocks.sizes) {
    const at::Tensor term = unpack_sparse(rest.first(size), tensor);
    sum = sum.defined() ? sum + term : term;
    rest = rest.subspan(size);
  }
  if (sum.defined()) tensor.copy_(sum.coalesce().to(tensor.device()));
}

}  // namespace

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) {
  const at::Tensor& tensor = only(tensors);
  if (!tensor.is_sparse() || opts.reduceOp.op_ != c10d::ReduceOp::SUM || issuer().is_coalescing())
    refuse("a sparse all_reduce takes a COO tensor and SUM, and is not coalesced; use to_dense()");
  Request r = request_for(c10d::OpType::_ALLREDUCE_SPARSE, "tutti:sparse_all_reduce", opts);
  // The blocks are only bytes, so the ranks compare their shapes through the tag.
  const std::size_t shape =
      c10::get_hash(tensor.sizes(), tensor.sparse_dim(), tensor.scalar_type());
  r.options.tag = static_cast<int>(shape % INT_MAX);
  r.options.label = "sparse all_reduce, tagged by shape and dtype";
  const auto blocks = std::make_shared<SparseBlocks>(SparseBlocks{pack_sparse(tensor), {}, {}});
  r.staging.add_result(tensor);
  r.staging.after([blocks, tensor] { sum_sparse(*blocks, tensor); });
  WorkPtr work = issuer().start(r, [&](const Group& group) {
    return group.all_gather(blocks->own, resizable(blocks->all, blocks->sizes).up_to(PTRDIFF_MAX),
                            r.options, r.site);
  });
  // A GPU's tensor goes through the host, and must be written on the caller's stream.
  if (!tensor.is_cpu()) work->wait();
  return work;
}

}  // namespace tutti::pytorch
