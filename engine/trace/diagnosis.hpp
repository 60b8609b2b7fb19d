#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/cause.hpp"
#include "trace/evidence.hpp"

namespace tutti::trace {

/// Why a work does not finish.
struct Verdict {
  /// `timed_out`, or `mismatch`. Its text calls the work "it", and is empty if nobody is at fault.
  core::Cause cause{Errc::timed_out};
  std::set<int> unknown;  ///< Ranks that could tell more.
  /// Works on the way whose groups were too large to ask. They point into the evidence.
  std::vector<const Entry*> unsearched;
};

/// Follows who waits for whom, from `work` of `owner`, across groups, to the first causes or into a
/// cycle.
Verdict diagnose(const Evidence& evidence, const Snapshot& owner, const Entry& work);

/// The same from the wait that began first, of those that have lasted `least`, and that someone
/// holds up. Its text starts with that wait.
Verdict diagnose_job(const Evidence& evidence, core::Duration least = {});

}  // namespace tutti::trace
