#pragma once

// Which of a machine's addresses to listen on, and which of another's to dial.

#include <span>
#include <string>
#include <vector>

#include "control/launch/config_value.hpp"
#include "control/launch/store_locator.hpp"
#include "os/net/interfaces.hpp"

namespace tutti::control {

using Interfaces = std::span<const os::Interface>;

/// The address that `choice` names, by itself or by its interface. Of several, it takes one in the
/// family of `address`, which it replaces.
core::MaybeError choose_interface(const ConfigValue& choice, Interfaces interfaces,
                                  os::Endpoint& address);

/// Those that other machines may be able to reach, the likeliest first.
std::vector<os::Endpoint> addresses_to_post(Interfaces interfaces, std::uint16_t port);

/// Those of another machine that are worth dialing from this one. An address that both have, as
/// they do Docker's bridge, is not.
std::vector<os::Endpoint> addresses_to_dial(std::vector<os::Endpoint> posted, Interfaces own);

/// If the host is a number, or is localhost. It looks nothing up.
std::optional<os::Endpoint> literal_address(const std::string& host, std::uint16_t port);

/// For a store that others will dial at `host`. A name may mean one thing here and another there,
/// and a number may be a proxy's: then it listens on all addresses. Empty with `errno`.
StoreSocket open_store_at(const std::string& host, std::uint16_t port);

}  // namespace tutti::control
