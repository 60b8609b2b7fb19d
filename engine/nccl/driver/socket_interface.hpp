#pragma once

#include <string>

namespace tutti::nccl {

/// Whether the user has chosen NCCL's interface, in the environment or in one of NCCL's files.
bool has_chosen_interface();

/// NCCL listens on a real interface even for ranks on one machine. With `loopback`, this sets
/// NCCL_SOCKET_IFNAME, unless the user has chosen. NCCL reads that once, so the process's first
/// call decides. Returns an error text if that decision rules out this call, or nothing.
std::string confine_nccl(bool loopback);
/// Unsets the variable, so that no child process inherits it. Call once NCCL has read it.
void restore_environment();

}  // namespace tutti::nccl
