#pragma once

// A client for the key-value store in torchrun's agent. Each call makes a connection, and blocks
// for a few seconds at most. It returns what went wrong, or nothing.

#include <string>

#include "os/net/endpoint.hpp"

namespace tutti::control {

std::string set_in_torch_store(const os::Endpoint& store, const std::string& key,
                               const std::string& value);

/// Leaves `value` empty if the key is not set.
std::string get_from_torch_store(const os::Endpoint& store, const std::string& key,
                                 std::string& value);

}  // namespace tutti::control
