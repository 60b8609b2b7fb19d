#pragma once

#include <memory>
#include <utility>

#include "tutti/detail/request.hpp"
#include "tutti/work.hpp"

struct CUgraphExec_st;  // NOLINT(readability-identifier-naming): what cudaGraphExec_t points to

namespace tutti {

namespace nccl {
struct Replayable;
}

/// The operations, from any of the engine's groups, that were captured into one of your CUDA
/// graphs. `Group::capture` returns it, and copies are cheap. You still own the graph and its
/// executables. Destroy them before shutting down, since NCCL cannot free a communicator that a
/// graph uses.
class Capture {
 public:
  /// An empty handle. Replaying it fails with `closed`.
  Capture() noexcept = default;

  /// Launches `executable`, which must be instantiated from the captured graph and stay alive until
  /// the work ends. This call fixes the captured operations' places in their groups' call orders.
  /// If one of those groups fails while the work is pending, all of them fail.
  Work replay(CUgraphExec_st* executable, const Options& options = {},
              CallSite where = CallSite::current()) const;

 private:
  friend struct detail::Access;
  explicit Capture(std::shared_ptr<nccl::Replayable> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<nccl::Replayable> state_;
};

/// A device batch that `Batch::plan` has prepared as a CUDA graph, to be run many times. Copies are
/// cheap. It keeps its buffers' owners alive. It is freed in the background once its last handle
/// and work are gone, or when its group is freed.
class Plan {
 public:
  /// An empty handle. Starting it fails with `closed`.
  Plan() noexcept = default;

  /// Runs the batch on its original buffers, with the contents that they have when it runs.
  Work start(const Options& options = {}, CallSite where = CallSite::current()) const;

 private:
  friend struct detail::Access;
  explicit Plan(std::shared_ptr<nccl::Replayable> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<nccl::Replayable> state_;
};

template <>
Plan detail::make_value<Plan>(const std::shared_ptr<void>& value);

}  // namespace tutti
