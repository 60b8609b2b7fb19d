#pragma once

#include <string>

#include "nccl/driver/libraries.hpp"

namespace tutti::nccl {

/// Gives NCCL a key for all its sockets in the process, unless it has no TLS or the program uses it
/// too. Says whether it has. Needs a ContextGuard.
bool encrypt_sockets(const Libraries& api, const std::string& key);

}  // namespace tutti::nccl
