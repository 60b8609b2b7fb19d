#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "core/util/time.hpp"
#include "soak/script.hpp"
#include "soak/shared_memory.hpp"

namespace soak {

/// The memory that the driver shares with all ranks of one job. It holds the truth about who was
/// harmed, which tutti's errors are checked against.
struct Board : Violation {
  /// Before the process is killed or frozen, or leaves.
  void note_victim(int pid, Fault fault) {
    victims_.at(next_victim_++ % victims_.size()) = code_of(pid, fault);
  }
  [[nodiscard]] bool is_victim(int pid, Fault fault) const {
    return std::ranges::any_of(victims_, [&](int code) { return code == code_of(pid, fault); });
  }

  // Set by the driver, before any rank starts.
  std::uint64_t seed = 0;
  int ranks = 0;
  int quota = 0;              ///< Of faults.
  bool is_symmetric = false;  ///< The operations use symmetric memory.
  bool on_gpu = false;
  tutti::core::Duration slack{};
  tutti::core::Duration liveness{};

  std::atomic<int> scripts = 0;
  std::array<std::atomic<int>, fault_names.size()> faults{};
  std::atomic<std::uint64_t> operations = 0;
  std::atomic<int> slow_nccl_calls = 0;
  std::atomic<int> late_releases = 0;  ///< Works that said that their buffers were still in use.
  std::atomic<int> left_by_nccl = 0;   ///< See Holdings.
  std::atomic<std::int64_t> worst_lateness_ns = 0;
  /// Ranks that are frozen, or about to be, or that have yet to learn that they were.
  std::atomic<int> frozen = 0;

 private:
  static int code_of(int pid, Fault fault) { return (pid * 16) + static_cast<int>(fault); }

  /// The latest few, so that an old fault excuses no new error.
  std::array<std::atomic<int>, 12> victims_{};
  std::atomic<std::size_t> next_victim_ = 0;
};

/// The life of one process, which may be in the job several times. Returns the exit code.
int run_rank(Board& board, std::uint64_t number);

}  // namespace soak
