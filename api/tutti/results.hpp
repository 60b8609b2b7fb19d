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

/// Describes the message that a `recv` received.
struct Received {
  int peer = -1;  ///< The sender's rank in the group.
  int tag = 0;
  std::size_t count = 0;  ///< Elements written, from the start of the buffer.
};

/// Relates a group to the one that `recover` was called on. All fields but `delivered` are the same
/// on all ranks. For a group that `recover` did not create, they are all zero or empty.
struct Recovery {
  /// A number for each kind of memory.
  struct Counts {
    std::uint64_t host = 0;
    std::uint64_t device = 0;
  };

  /// Greater than the old group's.
  std::uint32_t generation = 0;
  /// Indexed by old rank: the new rank, or `no_rank` if that rank is gone.
  std::vector<int> new_ranks;
  /// Indexed by new rank: the old rank, or `no_rank` for a replacement. Replacements come last.
  std::vector<int> old_ranks;
  /// The `Work::number()` of the last collective that succeeded on all survivors, or 0.
  Counts completed;
  /// Indexed by old rank: how many of this rank's messages that rank received, if it survived.
  std::vector<Counts> delivered;
};

/// What a `shutdown` achieved.
class ShutdownReport {
 public:
  ShutdownReport() = default;

  /// True if every pending work succeeded, apart from withdrawn host receives, and no earlier work
  /// failed with an error that the program has not seen. Calling this or `cut_off` counts as seeing
  /// those errors.
  [[nodiscard]] bool clean() const noexcept { return cut_off().empty(); }
  /// True if the NCCL and CUDA resources were freed in time. If not, freeing continues in the
  /// background.
  [[nodiscard]] bool reclaimed() const noexcept { return obstacle_.empty(); }
  /// Why `reclaimed()` is false, such as a live CUDA graph or a stuck call. Empty if it is true.
  [[nodiscard]] std::string obstacle() const { return obstacle_; }
  /// The errors that make `clean()` false.
  [[nodiscard]] std::span<const Error> cut_off() const noexcept;

 private:
  friend struct detail::Access;
  ShutdownReport(std::vector<Error> cut_off, std::string obstacle)
      : cut_off_(std::move(cut_off)), obstacle_(std::move(obstacle)) {}

  std::vector<Error> cut_off_;
  std::string obstacle_;
};

}  // namespace tutti
