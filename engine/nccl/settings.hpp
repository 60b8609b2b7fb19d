#pragma once

// NCCL's own settings beat what tutti asks of it, so tutti has to know them.

#include <optional>
#include <string>

namespace tutti::nccl {

/// As NCCL `version` finds it: in the environment, the user's file, or /etc/nccl.conf.
std::optional<std::string> find_setting(const std::string& name, int version,
                                        const char* (*read_variable)(const char*));
/// The same for this process and its NCCL.
std::optional<std::string> read_setting(const std::string& name);

/// Unless the user has chosen. NCCL would register a captured call's buffers, and keep a dead
/// graph's registrations, so that a new buffer at the same address gets the old pages.
void turn_graph_registration_off();

}  // namespace tutti::nccl
