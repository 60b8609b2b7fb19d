#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tutti/torch/staging.hpp"
#include "tutti/work.hpp"

namespace tutti::pytorch {

/// The world ranks of a job's ranks. It is empty if they are the same.
using WorldRanks = std::shared_ptr<const std::vector<int>>;

/// A work that has started, with the tensors that it uses. Torch's users may drop a work, which in
/// tutti would fail its group. So the process keeps each operation until it has ended, and a later
/// call *reaps* it: the tensors are then released on a thread of the program's.
class Operation {
 public:
  /// For a GPU, `stream` is the one that `work` is on. `is_side_stream` says that it is not the
  /// caller's.
  static std::shared_ptr<Operation> make(tutti::Work work, Staging staging, WorldRanks world_ranks,
                                         std::optional<c10::Stream> stream, bool is_side_stream);
  /// Reaps up to two operations that have ended, which keeps pace with the calls.
  static void reap_some();
  static void reap_all();

  /// Blocks until the work has ended, and throws its error. Returns false after `limit`.
  bool block(Timeout::Duration limit = Timeout::Duration::max());
  /// Makes the current stream wait for the operation, which is on a GPU.
  void join_current_stream();
  /// These two are for a work that has ended, and do not ask for its outcome.
  void write_back();
  [[nodiscard]] bool has_left_its_stream() const { return !outlasts_work_ || end_->query(); }

  [[nodiscard]] const tutti::Work& work() const noexcept { return work_; }
  [[nodiscard]] const std::optional<c10::Stream>& stream() const noexcept { return stream_; }

 private:
  static void reap(std::size_t count);
  /// Returns the tensors, for the caller to release. That may take the GIL, so it holds no lock.
  Staging finish();
  bool try_reap();

  tutti::Work work_;
  WorldRanks world_ranks_;
  std::optional<c10::Stream> stream_;
  std::shared_ptr<const c10::Event> end_;  ///< Only on a side stream.
  bool outlasts_work_ = false;             ///< Copies follow the work on its side stream.
  std::mutex mutex_;
  Staging staging_;
};

}  // namespace tutti::pytorch
