#pragma once

#include <string>
#include <vector>

#include "os/socket.hpp"

namespace tutti::cli {

/// Looks up "host:port", or with none, MASTER_ADDR and MASTER_PORT. Throws with what is wrong.
std::vector<os::Endpoint> resolve_address(const std::string& address);

}  // namespace tutti::cli
