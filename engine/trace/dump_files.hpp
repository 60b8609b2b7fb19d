#pragma once

// Where dumps lie. These block on the file system.

#include <filesystem>
#include <string>

#include "trace/snapshot.hpp"

namespace tutti::trace {

/// Holds a folder for each of this user's latest jobs, unless dumps are sent elsewhere.
std::filesystem::path default_dump_root();

/// Replaces the rank's earlier dump of that job in one step. With no `directory`, it goes under the
/// default root. Returns what went wrong, or nothing.
std::string save_dump(Snapshot snapshot, const std::filesystem::path& directory);

}  // namespace tutti::trace
