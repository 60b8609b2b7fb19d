#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "soak/jobs/plan.hpp"
#include "soak/shared_memory.hpp"

namespace soak::jobs {

/// The memory that the driver shares with the ranks of one job.
struct Board : Violation {
  /// A rank writes its own. The driver reads all but `has_stepped` only once that has ended.
  struct Report {
    std::atomic<bool> has_stepped = false;
    std::optional<Ranks>
        finished_with;  ///< The members of the group in which it did its last call.
    bool saw_refusal = false;
    int recoveries = 0;
    int results = 0;    ///< That it has checked.
    int exit_code = 0;  ///< Set by the driver.
  };

  [[nodiscard]] Report& report(int rank) { return reports.at(static_cast<std::size_t>(rank)); }

  Plan plan;
  std::atomic<bool> may_finish = false;
  std::array<Report, max_ranks> reports{};
};

/// One process of the job. Returns its exit code.
int run_rank(Board& board, int rank);
/// Checks how the ranks have ended.
void judge_outcome(Board& board);

}  // namespace soak::jobs
