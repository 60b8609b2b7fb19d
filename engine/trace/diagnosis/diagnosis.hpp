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
  std::set<int> unknown;  ///< Ranks that could tell more.
  /// Works on the way whose groups were too large to ask. They point into the evidence.
  std::vector<const Entry*> unsearched;
};

/// Follows who waits for whom, from `work` of `owner`, across groups, to the first causes or into a
/// cycle.
Diagnosis diagnose(const JobSnapshot& job_snapshot, const Snapshot& owner, const Entry& work);

/// The same from the wait that began first, of those that have lasted `least`, and that someone
/// holds up. Its text starts with that wait.
Diagnosis diagnose_job(const JobSnapshot& job_snapshot, core::Duration least = {});

}  // namespace tutti::trace
