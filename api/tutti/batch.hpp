#pragma once

#include <utility>

#include "tutti/graph.hpp"
#include "tutti/operations.hpp"
#include "tutti/work.hpp"

namespace tutti {

/// Operations that start together and end as one Work: all on host memory, or all on the GPU.
/// They run at the same time, so none may write memory that another uses.
/// Streams, the timeout and the label go to `start`, and the other options to an entry.
class [[nodiscard]] Batch : public detail::Operations<Batch, const Batch&> {
 public:
  Batch(Batch&&) noexcept = default;
  Batch& operator=(Batch&&) noexcept = default;
  ~Batch() = default;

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
