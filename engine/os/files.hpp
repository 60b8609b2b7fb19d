#pragma once

// These block on the file system.

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace tutti::os {

/// Writes another file and renames that, so that a reader sees all of the old or all of the new.
/// Only this user can read it.
std::error_code replace_file(const std::filesystem::path& file, std::string_view content);

/// The same, but an existing file is kept, and that is not an error.
std::error_code create_file(const std::filesystem::path& file, std::string_view content);

/// Up to `limit` bytes from its start.
std::string read_start(const std::filesystem::path& file, std::size_t limit,
                       std::error_code& error);

/// The same for a file that only this user can have written. Another's gives
/// `operation_not_permitted`.
std::string read_own_start(const std::filesystem::path& file, std::size_t limit,
                           std::error_code& error);
/// Whether it exists and belongs to this user.
bool is_own(const std::filesystem::path& file);

/// All of a file in /proc or /sys; empty if it cannot be read.
std::string read_system_file(const std::filesystem::path& file);

}  // namespace tutti::os
