#pragma once

#include <utility>

#include "tutti/operations.hpp"
#include "tutti/work.hpp"

namespace tutti {

/// Operations that start together and end as one Work: all on host memory, or all on the GPU.
/// They run at the same time, so none may write memory that another uses.
/// An entry takes `op` and `tag`; streams, the timeout and the label go to `start`.
class [[nodiscard]] Batch : public Operations<Batch, const Batch&> {
 public:
  Batch(Batch&&) noexcept = default;
  Batch& operator=(Batch&&) noexcept = default;
  ~Batch() = default;

  /// Gives the operations their places in the order, and leaves the batch empty for reuse.
  /// If one of them is refused, none runs.
  Work start(const Options& options = {}, detail::Where where = detail::Where::current()) const;

 private:
  friend class Group;
  friend Operations;

  explicit Batch(std::shared_ptr<core::GroupState> group) noexcept : group_(std::move(group)) {}
  const Batch& accept(const detail::Request& request, const Options& options,
                      detail::Where where) const;

  std::shared_ptr<core::GroupState> group_;
  mutable detail::WorkRef draft_;
};

}  // namespace tutti
