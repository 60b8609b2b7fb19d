#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/util/error_info.hpp"
#include "trace/job_snapshot.hpp"

namespace tutti::trace {

/// Why a work does not finish.
struct Diagnosis {
  /// `timed_out`, or `mismatch`. Its text calls the work "it", and is empty if nobody is at fault.
  core::ErrorInfo cause{Errc::timed_out};
  std::set<int> unknown;  ///< Ranks whose snapshots are needed to say more.
  /// Visited works whose groups were too large to query in full. They point into the snapshots.
  std::vector<const Entry*> unsearched;
};

/// Walks the wait graph from `owner`'s `work`, across groups, until it finds root causes or a
/// cycle.
Diagnosis diagnose(const JobSnapshot& job_snapshot, const Snapshot& owner, const Entry& work);

/// Diagnoses the oldest wait that has lasted at least `least` and that some rank blocks. The text
/// starts by naming that wait.
Diagnosis diagnose_job(const JobSnapshot& job_snapshot, core::Duration least = {});

}  // namespace tutti::trace
