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

/// What tutti has put into one CUDA graph of yours, from any of the engine's groups. It comes from
/// `Group::capture`, and copies are cheap. The graph and its executables stay yours: destroy them
/// before the shutdown, since NCCL cannot free a communicator that a graph still uses.
class Capture {
 public:
  /// An empty handle. Replaying it gives `closed`.
  Capture() noexcept = default;

  /// Launches `executable`, which was instantiated from that graph and must live until the work
  /// ends. The captured operations take their places in their groups' orders now. If one of those
  /// groups fails while the work is pending, they all do.
  Work replay(CUgraphExec_st* executable, const Options& options = {},
              detail::Where where = detail::Where::current()) const;

 private:
  friend struct detail::Access;
  explicit Capture(std::shared_ptr<nccl::Replayable> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<nccl::Replayable> state_;
};

/// A device batch, prepared once as a CUDA graph by `Batch::plan`. Copies are cheap. It keeps its
/// buffers' owners, and is freed in the background: with its last handle and work, or its group.
class Plan {
 public:
  /// An empty handle. Starting it gives `closed`.
  Plan() noexcept = default;

  /// As starting the batch, on the same buffers. Their contents are read when it runs.
  Work start(const Options& options = {}, detail::Where where = detail::Where::current()) const;

 private:
  friend struct detail::Access;
  explicit Plan(std::shared_ptr<nccl::Replayable> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<nccl::Replayable> state_;
};

template <>
Plan detail::make_value<Plan>(const std::shared_ptr<void>& value);

}  // namespace tutti
