#pragma once

// NCCL's own settings override what tutti asks of it, so tutti has to read them.

#include <optional>
#include <string>
#include <vector>

namespace tutti::nccl {

/// Finds a setting as NCCL `version` does: in the environment, the user's file, or /etc/nccl.conf.
std::optional<std::string> find_setting(const std::string& name, int version,
                                        const char* (*read_variable)(const char*));
/// The same for this process and its NCCL.
std::optional<std::string> read_setting(const std::string& name);

/// "NAME=value" for each NCCL default that would break a guarantee of tutti's, unless the user has
/// set that variable.
std::vector<const char*> safe_settings(int version, bool (*is_set)(const std::string& name));
/// Puts them in the environment. NCCL reads each when it first needs it, so they stay there.
void apply_safe_settings();

}  // namespace tutti::nccl
