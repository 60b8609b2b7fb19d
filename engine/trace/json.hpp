#pragma once

// The formats of dumps and timelines.

#include <ostream>
#include <string>
#include <string_view>
#include <variant>

#include "trace/job_snapshot.hpp"

namespace tutti::trace {

inline constexpr int dump_version = 1;

/// Bytes of a label that are not UTF-8 become U+FFFD.
std::string write_dump(Snapshot snapshot);
/// Returns the snapshot, or the reason why `text` is not a valid dump.
std::variant<Snapshot, std::string> read_dump(std::string_view text);

/// In the Trace Event Format, which Perfetto and chrome://tracing open.
void write_timeline(const JobSnapshot& job_snapshot, std::ostream& out);

/// The first bytes of every timeline.
inline constexpr std::string_view timeline_start = R"({"displayTimeUnit":"ns","traceEvents":[)";

}  // namespace tutti::trace
