#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tutti/detail/work_ref.hpp"
#include "tutti/error.hpp"

namespace tutti {

/// What a `recv` took.
struct Received {
  int peer = -1;  ///< The sender's rank in the group.
  int tag = 0;
  std::size_t count = 0;  ///< Elements written, from the start of the buffer.
};

/// How a group came from the one that `recover` was called on. It is the same on all ranks, apart
/// from `delivered`. For a group that did not, it is all zeros and empty.
struct Recovery {
  /// A number for each kind of memory.
  struct Counts {
    std::uint64_t host = 0;
    std::uint64_t device = 0;
  };

  /// Greater than the old group's.
  std::uint32_t generation = 0;
  /// By old rank: the new rank, or `no_rank` for one that is gone.
  std::vector<int> new_ranks;
  /// By new rank: the old rank, or `no_rank` for a replacement. Those come last.
  std::vector<int> old_ranks;
  /// The `Work::number()` of the last collective that succeeded on all survivors, or 0.
  Counts completed;
  /// By old rank: how many of this rank's messages that one received, if it has survived.
  std::vector<Counts> delivered;
};

/// What a `shutdown` achieved.
class ShutdownReport {
 public:
  ShutdownReport() = default;

  /// Every work that was pending succeeded, apart from withdrawn host receives, and none failed
  /// earlier without the program being told. To ask this, or `cut_off`, is to be told.
  [[nodiscard]] bool clean() const noexcept { return cut_off().empty(); }
  /// NCCL's and CUDA's resources were freed in time. If not, that goes on in the background.
  [[nodiscard]] bool reclaimed() const noexcept { return obstacle_.empty(); }
  /// Why they were not, such as a live CUDA graph or a call that is stuck; empty if they were.
  [[nodiscard]] std::string obstacle() const { return obstacle_; }
  /// The errors that keep it from being `clean()`.
  [[nodiscard]] std::span<const Error> cut_off() const noexcept;

 private:
  friend struct detail::Access;
  ShutdownReport(std::vector<Error> cut_off, std::string obstacle)
      : cut_off_(std::move(cut_off)), obstacle_(std::move(obstacle)) {}

  std::vector<Error> cut_off_;
  std::string obstacle_;
};

}  // namespace tutti
