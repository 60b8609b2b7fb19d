#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "tutti/batch.hpp"
#include "tutti/operations.hpp"
#include "tutti/results.hpp"
#include "tutti/work.hpp"

namespace tutti {

/// A cheap handle to a set of ranks. Use a group like a socket: from any thread, one call at a
/// time. It lives until it or its engine is shut down, whatever becomes of the handles.
class Group : public detail::Operations<Group, Work> {
  using Where = detail::Where;

 public:
  /// An empty handle, which is what `split` gives for `no_color`. Its operations give `closed`.
  Group() noexcept = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// This process's place among the job's ranks on its machine; the same in every group.
  [[nodiscard]] int local_rank() const noexcept { return local_rank_; }
  /// The CUDA ordinal that this rank joined with, or `no_gpu`.
  [[nodiscard]] int device() const noexcept { return device_; }
  /// The rank that the first `join` gave to this group's rank `rank`; a replacement has the next
  /// number that the job has never used. Throws if there is no such rank.
  [[nodiscard]] int world_rank(int rank) const;

  Batch batch() const noexcept { return Batch(state_); }

  /// Opens the paths to all ranks now, so that later calls need not. A collective.
  Work connect(const Options& options = {}, Where where = Where::current()) const;
  /// Opens the paths to `peers`. With a GPU, each of them must name this rank in the same way.
  Work connect(std::span<const int> peers, const Options& options = {},
               Where where = Where::current()) const;

  /// Call it while `stream` is capturing, before or after the operations. Replays are works of this
  /// group. Throws `invalid_argument` if the stream is not capturing.
  [[nodiscard]] Capture capture(Stream stream) const;

  /// Uninitialised GPU memory from `ncclMemAlloc`, registered with this group's communicator so
  /// that NCCL may skip its staging copies. It is local, and of the options takes `timeout` and
  /// `label`. The buffer has an owner; when its last copy is gone, another thread frees the memory.
  BasicWork<Buffer> allocate(std::size_t count, DataType type, const Options& options = {},
                             Where where = Where::current()) const;

  /// Ends when all earlier works of this group have. It fails if one of them does, or if one has
  /// failed with nobody waiting for it. Its deadline or cancellation ends only the flush.
  Work flush(const Options& options = {}, Where where = Where::current()) const;

  /// Ends with the group's failure, or with `closed` at its shutdown. It has no deadline.
  Work failed(Where where = Where::current()) const;
  /// The first cause of the group's failure; false while it is healthy.
  [[nodiscard]] Error error() const;

  /// A host collective. Ranks of one `color` form a group, ordered by `key` and then by rank.
  BasicWork<Group> split(int color, int key, const GroupOptions& options = {},
                         Where where = Where::current()) const;

  /// Makes a new group of the ranks that call this, in their old order, and of the replacements
  /// that wait. The old one, failed or not, takes no more work and is closed for good.
  /// After `no_quorum` it may be called again. Any other error, cancelling it included, takes this
  /// rank out of the group.
  BasicWork<Group> recover(const RecoverOptions& options = {},
                           Where where = Where::current()) const;
  /// Valid for as long as a handle to this group is.
  [[nodiscard]] const Recovery& recovery() const noexcept;
  /// How many processes `recover` would admit, as far as this rank knows. Ranks hear of one at
  /// different times, so agree through a collective before you act on it.
  [[nodiscard]] int replacements_waiting() const;

  /// Refuses new work, lets pending work finish and frees the group; at `timeout` it aborts.
  /// It is local, and other groups carry on. Cancelling it cuts the drain short.
  BasicWork<ShutdownReport> shutdown(Timeout timeout) const;
  /// Fails all pending and later works, on every rank, with `reason`. Safe from any thread.
  void abort(std::string_view reason) const;

 private:
  friend struct detail::Access;
  friend Operations;

  explicit Group(std::shared_ptr<core::GroupState> state) noexcept;
  Work accept(const detail::Request& request, const Options& options, Where where) const;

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
