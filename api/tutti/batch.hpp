#pragma once

#include <utility>

#include "tutti/detail/chained_operations.hpp"
#include "tutti/graph.hpp"
#include "tutti/operations.hpp"
#include "tutti/work.hpp"

namespace tutti {

/// Operations that start together and end as one Work: all on host memory, or all on the GPU.
/// They run at the same time, so none may write memory that another uses.
/// Streams, the timeout and the label go to `start`, and the other options to an entry.
class [[nodiscard]] Batch : public detail::Operations<Batch, const Batch&>,
                            public detail::ChainedOperations<Batch> {
 public:
  Batch(Batch&&) noexcept = default;
  /// These two log a warning for operations that were never started.
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  using Operations::all_gather, ChainedOperations::all_gather;
  using Operations::all_gather_v, ChainedOperations::all_gather_v;
  using Operations::all_reduce, ChainedOperations::all_reduce;
  using Operations::all_to_all, ChainedOperations::all_to_all;
  using Operations::all_to_all_v, ChainedOperations::all_to_all_v;
  using Operations::barrier, ChainedOperations::barrier;
  using Operations::broadcast, ChainedOperations::broadcast;
  using Operations::gather, ChainedOperations::gather;
  using Operations::gather_v, ChainedOperations::gather_v;
  using Operations::recv, ChainedOperations::recv;
  using Operations::reduce, ChainedOperations::reduce;
  using Operations::reduce_scatter, ChainedOperations::reduce_scatter;
  using Operations::reduce_scatter_v, ChainedOperations::reduce_scatter_v;
  using Operations::scatter, ChainedOperations::scatter;
  using Operations::scatter_v, ChainedOperations::scatter_v;
  using Operations::send, ChainedOperations::send;

  /// Gives the operations their places in the order, and leaves the batch empty for reuse.
  /// If one of them is refused, none runs.
  Work start(const Options& options = {}, detail::Where where = detail::Where::current()) const;

  /// Turns a device batch into a Plan without running it, and leaves the batch empty. The ranks
  /// that take part make theirs at the same point among their device operations, since NCCL may
  /// connect. It takes no stream. Until it ends, no thread may synchronize the whole GPU.
  BasicWork<Plan> plan(const Options& options = {},
                       detail::Where where = detail::Where::current()) const;

 private:
  friend class Group;
  friend Operations;

  explicit Batch(std::shared_ptr<core::GroupState> group) noexcept : group_(std::move(group)) {}
  const Batch& accept(const detail::Request& request, const Options& options,
                      detail::Where where) const;
  detail::WorkRef take_draft(detail::Where where) const;

  std::shared_ptr<core::GroupState> group_;
  mutable detail::WorkRef draft_;
};

}  // namespace tutti
