#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tutti/batch.hpp"
#include "tutti/operations.hpp"
#include "tutti/resizable.hpp"
#include "tutti/results.hpp"
#include "tutti/work.hpp"

struct ncclComm;  // NOLINT(readability-identifier-naming): what ncclComm_t points to

namespace tutti {

/// A cheap handle to a set of ranks, like an MPI communicator. Any thread may use it, but only one
/// call at a time. A group from `join` lives until it or its engine is shut down. Any other is also
/// freed once no rank has a handle, a work, a plan or memory of it left.
class Group : public detail::Operations<Group, Work> {
 public:
  /// An empty handle, as `split` yields for `no_color`. Its operations fail with `closed`.
  Group() noexcept = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// This process's index among the job's ranks on its machine. It is the same in every group.
  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  /// The CUDA ordinal that this rank joined with, or `no_gpu`.
  [[nodiscard]] int device() const noexcept { return device_; }
  /// Translates `rank` in this group to the rank that its process got from the initial `join`. A
  /// replacement gets the next number that the job has not used. Throws if `rank` is out of range.
  [[nodiscard]] int world_rank(int rank) const;

  Batch batch() const noexcept { return Batch(state_); }

  // These take a `resizable` output. In a collective, all ranks must use that form or none. Only
  // `all_to_all_v` takes GPU memory; it then waits for the other ranks' counts before it launches.
  using Operations::all_gather, Operations::all_to_all_v, Operations::broadcast, Operations::gather,
      Operations::recv;
  Work recv(const Resizable& out, int peer, const Options& options = {},
            CallSite where = CallSite::current()) const;
  /// The root sends what its `buffer` holds at the call.
  Work broadcast(const Resizable& buffer, int root, const Options& options = {},
                 CallSite where = CallSite::current()) const;
  Work gather(const ConstBuffer& in, const Resizable& out, int root, const Options& options = {},
              CallSite where = CallSite::current()) const;
  Work all_gather(const ConstBuffer& in, const Resizable& out, const Options& options = {},
                  CallSite where = CallSite::current()) const;
  Work all_to_all_v(const ConstBuffer& in, const Layout& in_layout, const Resizable& out,
                    const Options& options = {}, CallSite where = CallSite::current()) const;

  /// Lends the group's communicator to `function(ncclComm_t, cudaStream_t)`, which must put its
  /// NCCL calls on that stream and keep neither. It may return an `ncclResult_t`. This is a device
  /// collective, which ends when those calls have. With `on`, the function runs inside this call,
  /// and otherwise on the engine's launch thread. If it fails or throws, the group fails.
  template <std::invocable<ncclComm*, CUstream_st*> Function>
  Work with_nccl(Function function, const Options& options = {},
                 CallSite where = CallSite::current()) const {
    const auto own = std::make_shared<Function>(std::move(function));
    const auto call = [own](ncclComm* comm, CUstream_st* stream) {
      if constexpr (std::is_void_v<std::invoke_result_t<Function&, ncclComm*, CUstream_st*>>) {
        std::invoke(*own, comm, stream);
        return 0;
      } else {
        return static_cast<int>(std::invoke(*own, comm, stream));
      }
    };
    return lend(call, options, where);
  }

  /// Connects to all ranks now, so that later operations need not. All ranks must call it.
  Work connect(const Options& options = {}, CallSite where = CallSite::current()) const;
  /// Connects to `peers`. If the group has a GPU, each peer must also call this and list this rank.
  Work connect(std::span<const int> peers, const Options& options = {},
               CallSite where = CallSite::current()) const;

  /// Returns a handle for replaying the graph that `stream` is capturing. Call it during the
  /// capture, before or after the operations. Replays count as works of this group. Throws
  /// `invalid_argument` if the stream is not capturing.
  [[nodiscard]] Capture capture(Stream stream) const;

  /// Allocates uninitialised GPU memory with `ncclMemAlloc` and registers it with this group's
  /// communicator, so that NCCL may skip its staging copies. It is not a collective, and uses only
  /// `timeout` and `label` from `options`. The buffer owns the memory, which a background thread
  /// frees once the last copy of the buffer is gone.
  BasicWork<Buffer> allocate(std::size_t count, DataType type, const Options& options = {},
                             CallSite where = CallSite::current()) const;

  /// The collective form of `allocate`: the buffer is an NCCL symmetric window, which selects
  /// quicker kernels. All ranks pass the same `count` and `type`, and must later use the same parts
  /// in a collective. Where NCCL has no windows, it is plain memory. The memory is freed at the
  /// first such call after all ranks have dropped it, or with the group.
  BasicWork<Buffer> allocate_symmetric(std::size_t count, DataType type,
                                       const Options& options = {},
                                       CallSite where = CallSite::current()) const;

  /// Completes when all earlier works of this group have ended. It fails if one of them fails, or
  /// has already failed with nobody waiting for it. A timeout or cancellation ends only the flush.
  Work flush(const Options& options = {}, CallSite where = CallSite::current()) const;

  /// Completes with the group's error when it fails, or with `closed` when it is shut down. It has
  /// no timeout.
  Work failed(CallSite where = CallSite::current()) const;
  /// Returns the first error that failed the group, or an empty Error while the group is healthy.
  [[nodiscard]] Error error() const;

  /// A host collective, like MPI_Comm_split. Ranks that pass the same `color` form a new group,
  /// ordered by `key` and then by their rank in this group.
  BasicWork<Group> split(int color, int key, const GroupOptions& options = {},
                         CallSite where = CallSite::current()) const;

  /// Creates a group of `ranks`, numbered in that order. Only they call it, all with the same list.
  /// It is not a collective of this group, and a failure of it leaves this group healthy.
  BasicWork<Group> subgroup(const detail::SizeList& ranks, const GroupOptions& options = {},
                            CallSite where = CallSite::current()) const;

  /// Creates a new group from the ranks that call this, in their old order, followed by any waiting
  /// replacements. The old group is closed permanently, whether or not it had failed.
  /// After `no_quorum`, this may be called again. Any other error, including a cancellation,
  /// removes this rank from the group.
  BasicWork<Group> recover(const RecoverOptions& options = {},
                           CallSite where = CallSite::current()) const;
  /// Describes the `recover` that created this group. The reference is valid while any handle to
  /// the group exists.
  [[nodiscard]] const Recovery& recovery() const noexcept;
  /// Returns how many replacements `recover` would admit, as far as this rank knows. Ranks learn of
  /// a replacement at different times, so agree through a collective before acting on the result.
  [[nodiscard]] int replacements_waiting() const;
  /// Completes once `replacements_waiting()` is not 0. It fails as `failed()` does, and has no
  /// timeout.
  Work replacement_arrived(CallSite where = CallSite::current()) const;

  /// Rejects new operations, waits for pending ones and frees the group. It aborts the operations
  /// that remain at `timeout`, or when it is cancelled. It is not a collective, and does not affect
  /// other groups.
  BasicWork<ShutdownReport> shutdown(Timeout timeout) const;
  /// Fails all pending and later works of this group on every rank, with `reason` in the error.
  /// Safe to call from any thread.
  void abort(std::string_view reason) const;

 private:
  friend struct detail::Access;
  friend Operations;

  explicit Group(std::shared_ptr<core::GroupState> state) noexcept;
  Work accept(const detail::Request& request, const Options& options, CallSite where) const;
  Work lend(std::function<int(ncclComm*, CUstream_st*)> function, const Options& options,
            CallSite where) const;

  std::shared_ptr<core::GroupState> state_;
  int rank_ = -1;
  int size_ = 0;
  int local_rank_ = -1;
  int device_ = no_gpu;
};

template <>
Group detail::make_value<Group>(const std::shared_ptr<void>& value);
template <>
Buffer detail::make_value<Buffer>(const std::shared_ptr<void>& value);
template <>
ShutdownReport detail::make_value<ShutdownReport>(const std::shared_ptr<void>& value);

}  // namespace tutti
