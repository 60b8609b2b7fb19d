// The backend's collectives and messages on dense tensors.

#include "tutti/torch/backend.hpp"
#include "tutti/torch/requests.hpp"
#include "tutti/torch/streams.hpp"

namespace tutti::pytorch {
namespace {

using c10d::OpType;
using BufferPairs = std::vector<std::pair<ConstBuffer, Buffer>>;

BufferPairs stage_pairs(Request& r, const Backend::Tensors& outputs,
                        const Backend::Tensors& inputs) {
  require_pairs(outputs.size(), inputs.size());
  BufferPairs pairs;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    pairs.emplace_back(r.staging.input(inputs[i]), r.staging.output(outputs[i]));
  return pairs;
}

WorkPtr all_gather_each(Issuer& issuer, Request& r, const BufferPairs& pairs) {
  return issuer.issue_batch(r, [&](const Batch& batch) {
    for (const auto& [in, out] : pairs) batch.all_gather(in, out, r.options, r.site);
  });
}

/// Chooses the group for a message, and returns the peer's rank there. As in NCCL, a GPU has no
/// tags.
int route_message(Issuer& issuer, Request& r, int peer, int tag) {
  if (r.staging.device().is_cpu()) {
    r.options.tag = tag;
    return peer;
  }
  const Group& group = issuer.groups().host().group;
  const bool is_other_rank = peer >= 0 && peer < group.size() && peer != group.rank();
  if (!is_other_rank || !issuer.groups().needs_pairs() || issuer.is_coalescing()) return peer;
  r.peer = peer;
  return peer > group.rank() ? 1 : 0;
}

int root_of(std::int64_t rank) {
  return static_cast<int>(std::clamp<std::int64_t>(rank, INT_MIN, INT_MAX));
}

}  // namespace

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) {
  Request r = request_for(OpType::BROADCAST, "tutti:broadcast", opts);
  const Buffer buffer = r.staging.in_place(only(tensors), opts.rootRank != rank_);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.broadcast(buffer, root_of(opts.rootRank), r.options, r.site);
  });
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) {
  if (only(tensors).is_sparse()) return allreduce_sparse(tensors, opts);
  Request r = request_for(OpType::ALLREDUCE, "tutti:all_reduce", opts);
  set_reduction(r, opts.reduceOp, tensors[0]);
  const Buffer buffer = r.staging.output(tensors[0]);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.all_reduce(buffer, r.options, r.site);
  });
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& opts) {
  Request r = request_for(OpType::ALLREDUCE_COALESCED, "tutti:all_reduce", opts);
  std::vector<Buffer> buffers;
  for (const at::Tensor& tensor : tensors) {
    set_reduction(r, opts.reduceOp, tensor);
    buffers.push_back(r.staging.output(tensor));
  }
  return issuer().issue_batch(r, [&](const Batch& batch) {
    for (const Buffer& buffer : buffers) batch.all_reduce(buffer, r.options, r.site);
  });
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& opts) {
  Request r = request_for(OpType::REDUCE, "tutti:reduce", opts);
  set_reduction(r, opts.reduceOp, only(tensors));
  const Buffer buffer = r.staging.in_place(tensors[0], opts.rootRank == rank_);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.reduce(buffer, buffer, root_of(opts.rootRank), r.options, r.site);
  });
}

WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& opts) {
  Request r = request_for(OpType::ALLGATHER, "tutti:all_gather", opts);
  const Counts counts = counts_of(only(outputs), size_);
  const ConstBuffer in = r.staging.input(only(inputs));
  const Buffer out = r.staging.output(outputs[0]);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return are_equal(counts) ? to.all_gather(in, out, r.options, r.site)
                             : to.all_gather_v(in, out, {counts}, r.options, r.site);
  });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& opts) {
  Request r = request_for(OpType::_ALLGATHER_BASE, "tutti:all_gather", opts);
  const ConstBuffer in = r.staging.input(input);
  const Buffer out = r.staging.output(output);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.all_gather(in, out, r.options, r.site);
  });
}

// `outputs` has a list for each rank, with a tensor for each input.
WorkPtr Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& opts) {
  Request r = request_for(OpType::ALLGATHER_COALESCED, "tutti:all_gather", opts);
  BufferPairs pairs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensors column;
    for (const Tensors& row : outputs) {
      require_pairs(row.size(), inputs.size());
      column.push_back(row[i]);
    }
    pairs.emplace_back(r.staging.input(inputs[i]),
                       r.staging.output(blocks_like(inputs[i], column, size_)));
  }
  return all_gather_each(issuer(), r, pairs);
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& opts) {
  Request r = request_for(OpType::COALESCED, "tutti:all_gather", opts);
  return all_gather_each(issuer(), r, stage_pairs(r, outputs, inputs));
}

WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& opts) {
  Request r = request_for(OpType::GATHER, "tutti:gather", opts);
  const ConstBuffer in = r.staging.input(only(inputs));
  const Buffer out = opts.rootRank == rank_
                         ? r.staging.output(blocks_like(inputs[0], only(outputs), size_))
                         : Buffer();
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.gather(in, out, root_of(opts.rootRank), r.options, r.site);
  });
}

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& opts) {
  Request r = request_for(OpType::GATHER, "tutti:gather", opts);
  const ConstBuffer in = r.staging.input(input);
  const Buffer out = opts.rootRank == rank_ ? r.staging.output(output) : Buffer();
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.gather(in, out, root_of(opts.rootRank), r.options, r.site);
  });
}
#endif

WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& opts) {
  Request r = request_for(OpType::SCATTER, "tutti:scatter", opts);
  const Buffer out = r.staging.output(only(outputs));
  const ConstBuffer in = opts.rootRank == rank_
                             ? r.staging.input(blocks_like(outputs[0], only(inputs), size_))
                             : ConstBuffer();
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.scatter(in, out, root_of(opts.rootRank), r.options, r.site);
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                const c10d::ReduceScatterOptions& opts) {
  Request r = request_for(OpType::REDUCE_SCATTER, "tutti:reduce_scatter", opts);
  set_reduction(r, opts.reduceOp, only(outputs));
  const Counts counts = counts_of(only(inputs), size_);
  const ConstBuffer in = r.staging.input(inputs[0]);
  const Buffer out = r.staging.output(outputs[0]);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return are_equal(counts) ? to.reduce_scatter(in, out, r.options, r.site)
                             : to.reduce_scatter_v(in, {counts}, out, r.options, r.site);
  });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& opts) {
  Request r = request_for(OpType::_REDUCE_SCATTER_BASE, "tutti:reduce_scatter", opts);
  set_reduction(r, opts.reduceOp, output);
  const ConstBuffer in = r.staging.input(input);
  const Buffer out = r.staging.output(output);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.reduce_scatter(in, out, r.options, r.site);
  });
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& opts) {
  Request r = request_for(OpType::COALESCED, "tutti:reduce_scatter", opts);
  for (const at::Tensor& output : outputs) set_reduction(r, opts.reduceOp, output);
  const BufferPairs pairs = stage_pairs(r, outputs, inputs);
  return issuer().issue_batch(r, [&](const Batch& batch) {
    for (const auto& [in, out] : pairs) batch.reduce_scatter(in, out, r.options, r.site);
  });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<std::int64_t>& output_splits,
                               std::vector<std::int64_t>& input_splits,
                               const c10d::AllToAllOptions& opts) {
  Request r = request_for(OpType::ALLTOALL_BASE, "tutti:all_to_all", opts);
  const Counts sent = counts_of(input, input_splits, size_);
  const Counts received = counts_of(output, output_splits, size_);
  const ConstBuffer in = r.staging.input(input);
  const Buffer out = r.staging.output(output);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return output_splits.empty() && input_splits.empty()
               ? to.all_to_all(in, out, r.options, r.site)
               : to.all_to_all_v(in, {sent}, out, {received}, r.options, r.site);
  });
}

// Equal counts on this rank do not show that the others have equal ones.
WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& opts) {
  Request r = request_for(OpType::ALLTOALL, "tutti:all_to_all", opts);
  const Counts sent = counts_of(inputs, size_);
  const Counts received = counts_of(outputs, size_);
  const ConstBuffer in = r.staging.input(inputs);
  const Buffer out = r.staging.output(outputs);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.all_to_all_v(in, {sent}, out, {received}, r.options, r.site);
  });
}

WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
  Request r{.type = OpType::SEND, .title = "tutti:send"};
  const ConstBuffer buffer = r.staging.input(only(tensors));
  const int to_rank = route_message(issuer(), r, peer, tag);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.send(buffer, to_rank, r.options, r.site);
  });
}

WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
  const bool is_any = peer == any_peer;
  Request r{.type = is_any ? OpType::RECVANYSOURCE : OpType::RECV,
            .title = is_any ? "tutti:recvAnySource" : "tutti:recv"};
  const Buffer buffer = r.staging.output(only(tensors));
  const int from_rank = route_message(issuer(), r, peer, tag);
  return issuer().issue(r, [&](const auto& to) -> decltype(auto) {
    return to.recv(buffer, from_rank, r.options, r.site);
  });
}

// As with NCCL, it comes after what the current stream has been given.
WorkPtr Backend::barrier(const c10d::BarrierOptions& opts) {
  Request r = request_for(OpType::BARRIER, "tutti:barrier", opts);
  if (const std::optional<c10::Device> gpu = issuer().groups().gpu()) {
    const tutti::Work idle = engine_for(gpu->index())
                                 .stream_done(handle_of(current_stream(*gpu)),
                                              r.options.timeout.value_or(timeout()), r.site);
    block_on(idle);
  }
  return issuer().issue(
      r, [&](const auto& to) -> decltype(auto) { return to.barrier(r.options, r.site); });
}

// Any barrier of tutti's names all the ranks that have not come.
void Backend::monitoredBarrier(const c10d::BarrierOptions& opts, bool /*wait_all_ranks*/) {
  if (const WorkPtr work = barrier(opts)) work->wait();
}

}  // namespace tutti::pytorch
