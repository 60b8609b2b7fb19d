#pragma once

// What the commands make of their arguments and the environment. Each throws with what is wrong.

#include <string>

#include "control/launch/secret.hpp"
#include "control/launch/store_locator.hpp"

namespace tutti::cli {

/// "host:port", or with none, what `join` would read. `source` names the argument.
control::StoreLocator parse_address(const std::string& address, const char* source);

enum class Default : bool { none, users_own };
/// From the environment, or else the fallback.
control::Secret read_secret(Default fallback = Default::users_own);

/// Where a store is, and what it takes to get in.
struct StoreAccess {
  control::StoreLocator locator;
  control::Secret secret;
};

/// With no address here or in the environment, the one job that this user runs on this machine.
/// Such a job also gives its secret.
StoreAccess locate_store(const std::string& address);

}  // namespace tutti::cli
