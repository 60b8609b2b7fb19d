#pragma once

#include <utility>

#include "tutti/detail/chained_operations.hpp"
#include "tutti/graph.hpp"
#include "tutti/operations.hpp"
#include "tutti/work.hpp"

namespace tutti {

/// Operations that start together and complete as one Work. They must all use host memory, or all
/// use GPU memory. They may run concurrently, so none may write memory that another uses.
/// Pass streams, the timeout and the label to `start`, and the other options to each operation.
class [[nodiscard]] Batch : public detail::Operations<Batch, const Batch&>,
                            public detail::ChainedOperations<Batch> {
 public:
  Batch(Batch&&) noexcept = default;
  /// Overwriting or destroying a batch logs a warning if it holds operations that were not started.
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  using Operations::all_gather, ChainedOperations::all_gather;
  using Operations::all_gather_v, ChainedOperations::all_gather_v;
  using Operations::all_reduce, ChainedOperations::all_reduce;
  using Operations::all_to_all, ChainedOperations::all_to_all;
  using Operations::all_to_all_v, ChainedOperations::all_to_all_v;
  using Operations::barrier, ChainedOperations::barrier;
  using Operations::broadcast, ChainedOperations::broadcast;
  using Operations::exclusive_scan, ChainedOperations::exclusive_scan;
  using Operations::gather, ChainedOperations::gather;
  using Operations::gather_v, ChainedOperations::gather_v;
  using Operations::recv, ChainedOperations::recv;
  using Operations::reduce, ChainedOperations::reduce;
  using Operations::reduce_scatter, ChainedOperations::reduce_scatter;
  using Operations::reduce_scatter_v, ChainedOperations::reduce_scatter_v;
  using Operations::scan, ChainedOperations::scan;
  using Operations::scatter, ChainedOperations::scatter;
  using Operations::scatter_v, ChainedOperations::scatter_v;
  using Operations::send, ChainedOperations::send;

  /// Starts the operations, which fixes their place in the group's call order, and leaves the batch
  /// empty for reuse. If one of them is invalid, none of them runs.
  Work start(const Options& options = {}, CallSite where = CallSite::current()) const;

  /// Turns a device batch into a Plan without running it, and leaves the batch empty. NCCL may
  /// connect during this call, so all ranks involved must make it at the same point among their
  /// device operations. `options` must not name a stream. No thread may synchronize the whole GPU
  /// until the work ends.
  BasicWork<Plan> plan(const Options& options = {}, CallSite where = CallSite::current()) const;

  /// Makes Asio take a batch for an operation, so that awaiting one gives an error with the remedy.
  template <net::completion_token_for<void(Error)> Token>
  auto operator()(Token&& token) const {
    detail::require_started_batch<sizeof(Token) == 0>();
    return Work()(std::forward<Token>(token));
  }

 private:
  friend class Group;
  friend Operations;

  explicit Batch(std::shared_ptr<core::GroupState> group) noexcept : group_(std::move(group)) {}
  const Batch& accept(const detail::Request& request, const Options& options, CallSite where) const;
  detail::WorkRef take_work(CallSite where) const;

  std::shared_ptr<core::GroupState> group_;
  mutable detail::WorkRef work_;
};

}  // namespace tutti
