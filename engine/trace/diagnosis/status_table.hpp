#pragma once

// The text that `tutti status` and `tutti trace` print.

#include <set>
#include <string>
#include <string_view>

#include "trace/job_snapshot.hpp"

namespace tutti::trace {

/// Returns a table with one row per rank. Given an `earlier` snapshot, it also shows the share of
/// the time since then that each rank spent in collectives.
std::string tabulate(const JobSnapshot& job_snapshot, const JobSnapshot* earlier = nullptr);

/// "'name': cause" for each group that has failed, once.
std::set<std::string> list_failures(const JobSnapshot& job_snapshot, bool closed_too);

/// Names the ranks that the others keep waiting for, from one collective to the next. Empty if
/// there are none.
std::string find_stragglers(const JobSnapshot& job_snapshot, const JobSnapshot& earlier);

}  // namespace tutti::trace
