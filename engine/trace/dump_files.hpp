#pragma once

// Where dumps lie. These block on the file system.

#include <filesystem>
#include <optional>
#include <string>

#include "trace/snapshot.hpp"

namespace tutti::trace {

/// Holds a folder for each of this user's latest jobs, unless dumps are sent elsewhere.
std::filesystem::path default_dump_root();

/// Where `option`, or else TUTTI_TRACE_DIR, sends dumps. Empty for the default root, and nothing
/// for "off".
std::optional<std::string> dump_directory(std::string_view option = {});
/// The folder in which the environment has put dumps of the job; empty if there are none.
std::string find_dumps(Id job);

/// Replaces the rank's earlier dump of that job in one step. With no `directory`, it goes under the
/// default root. Returns what went wrong, or nothing.
std::string save_dump(Snapshot snapshot, const std::filesystem::path& directory);

}  // namespace tutti::trace
