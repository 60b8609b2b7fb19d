#pragma once

#include <string>

#include "nccl/driver/libraries.hpp"

namespace tutti::nccl {

/// Gives NCCL a key for all its sockets in the process, unless it has no TLS or the program uses it
/// too. Returns true if NCCL took the key. Needs a ContextGuard.
bool encrypt_sockets(const Libraries& api, const std::string& key);

}  // namespace tutti::nccl
