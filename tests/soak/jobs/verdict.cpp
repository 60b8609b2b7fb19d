#include "control/launch/exit_codes.hpp"
#include "core/util/text.hpp"
#include "soak/jobs/board.hpp"

namespace soak::jobs {
namespace {

// A rank whose last call fails may recover without those whose last call has succeeded. It was in
// their group, though, so that is one history and not two.
void check_one_group(Board& board) {
  for (int one = 0; one < board.plan.size; ++one) {
    for (int other = 0; other < one; ++other) {
      const auto& ones = board.report(one).finished_with;
      const auto& others = board.report(other).finished_with;
      if (ones && others && !has(*ones, other) && !has(*others, one))
        board.violate(
            tutti::core::format("two groups have finished: {} and {}", list(*ones), list(*others)));
    }
  }
}

bool may_exit_so(const Plan& plan, int rank, int code) {
  if (code == 128 + SIGKILL)
    return has(plan.killed, rank) || (plan.fault == Fault::kill_after_join && rank == plan.victim);
  if (code == 128 + SIGTERM) return plan.fault == Fault::sigterm && rank == plan.victim;
  if (code == 0) return plan.fault != Fault::detached_flood || rank != plan.victim;
  return (code == tutti::control::exit_failed || code == tutti::control::exit_peer_failed) &&
         (has(plan.at_fault(), rank) || plan.fault == Fault::refused_gather);
}

}  // namespace

void judge_outcome(Board& board) {
  const Plan& plan = board.plan;
  check_one_group(board);
  Ranks lost;
  for (int rank = 0; rank < plan.size; ++rank) {
    const Board::Report& report = board.report(rank);
    if (!may_exit_so(plan, rank, report.exit_code))
      board.violate(tutti::core::format("rank {} has exited with {}", rank, report.exit_code));
    if (report.exit_code != 0) lost |= only(rank);
    if (has(plan.at_fault(), rank)) continue;
    if (plan.fault == Fault::refused_gather && !report.saw_refusal)
      board.violate(tutti::core::format("rank {} was not told of the refusal", rank));
    if (plan.fault != Fault::refused_gather && !report.finished_with)
      board.violate(tutti::core::format("rank {} is healthy, and has not finished", rank));
  }
  if (plan.fault == Fault::single_link && (lost & ~plan.killed).count() > 1)
    board.violate("both ends of the link were lost");
}

}  // namespace soak::jobs
