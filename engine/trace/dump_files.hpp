#pragma once

// Finding and writing dump files. These functions block on the file system.

#include <filesystem>
#include <optional>
#include <string>

#include "trace/snapshot.hpp"

namespace tutti::trace {

/// Holds a folder for each of this user's latest jobs, unless dumps are sent elsewhere.
std::filesystem::path default_dump_root();

/// The directory that `option`, or else TUTTI_TRACE_DIR, names. Returns an empty string for the
/// default root, and nullopt for "off".
std::optional<std::string> dump_directory(std::string_view option = {});
/// Returns the folder that has the job's dumps, going by the environment; empty if there are none.
std::string find_dumps(Id job);

/// Atomically replaces the rank's earlier dump of that job. An empty `directory` selects the
/// default root. Returns an error message, or an empty string on success.
std::string save_dump(Snapshot snapshot, const std::filesystem::path& directory);

}  // namespace tutti::trace
