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

/// Sets `address` to the one that `choice` names, directly or by its interface. If there are
/// several, it prefers the family that `address` had.
core::MaybeError choose_interface(const ConfigValue& choice, Interfaces interfaces,
                                  os::Endpoint& address);

/// The addresses that other machines may be able to reach, the likeliest first.
std::vector<os::Endpoint> addresses_to_advertise(Interfaces interfaces, std::uint16_t port);

/// The addresses of another machine that are worth dialing. It drops any that this machine has too,
/// such as that of Docker's bridge.
std::vector<os::Endpoint> addresses_to_dial(std::vector<os::Endpoint> advertised, Interfaces own);

/// Returns nothing unless `host` is a numeric address or localhost. It makes no DNS query.
std::optional<os::Endpoint> literal_address(const std::string& host, std::uint16_t port);

/// Opens the socket of a store that others will dial at `host`. It binds the wildcard address if
/// `host` is a name, which may resolve differently elsewhere, or is not an address of this machine,
/// as with a proxy. On failure the socket is empty and `errno` is set.
StoreSocket open_store_at(const std::string& host, std::uint16_t port);

}  // namespace tutti::control
