#pragma once

// Reads addresses and secrets from arguments and the environment. Each function throws on bad
// input.

#include <string>

#include "control/launch/secret.hpp"
#include "control/launch/store_locator.hpp"

namespace tutti::cli {

/// Parses "host:port". If `address` is empty, uses the environment as `join` does. `source` names
/// the argument in errors.
control::StoreLocator parse_address(const std::string& address, const char* source);

enum class Default : bool { none, users_own };
/// Reads the secret from the environment, or else uses `fallback`.
control::Secret read_secret(Default fallback = Default::users_own);

/// A store's address and its secret.
struct StoreAccess {
  control::StoreLocator locator;
  control::Secret secret;
};

/// Finds the store at `address`. With no address there or in the environment, picks this user's
/// only job on this machine. A local job of this user also supplies its secret.
StoreAccess locate_store(const std::string& address);

}  // namespace tutti::cli
