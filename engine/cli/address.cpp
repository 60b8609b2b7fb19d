#include "cli/address.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <vector>

#include "control/launch/launch_config.hpp"
#include "control/rendezvous/addresses.hpp"
#include "control/rendezvous/local_discovery_server.hpp"
#include "control/rendezvous/store_resolver.hpp"
#include "os/environment.hpp"
#include "os/net/socket.hpp"

namespace tutti::cli {
namespace {

using control::StoreCredentials;

bool is_on_this_machine(const os::Endpoint& endpoint) {
  return endpoint.is_loopback() || endpoint.is_wildcard() ||
         std::ranges::count(os::list_interfaces(), endpoint.with_port(0),
                            &os::Interface::address) != 0;
}

bool has_no_listener(const os::Endpoint& endpoint) {
  const os::UniqueFd socket = os::connect_to(endpoint);
  return !socket ||
         (os::wait_until_ready(socket, false, core::Clock::now() + std::chrono::seconds(1)) &&
          os::has_input(socket));
}

StoreAccess access_by(const StoreCredentials& credentials) {
  const os::Endpoint& store = credentials.store;
  if (store.family == os::Endpoint::Family::local) {
    return {{.kind = control::StoreLocator::Kind::local, .token = store.name()},
            credentials.secret};
  }
  return {{.host = store.is_wildcard() ? "localhost" : store.host(), .port = store.port},
          credentials.secret};
}

/// Finds this user's local store that `locator` refers to, if any. `addresses` are those of its
/// host.
std::optional<StoreCredentials> find_own_store(const control::StoreLocator& locator,
                                               std::vector<os::Endpoint> addresses) {
  std::erase_if(addresses, [](const os::Endpoint& each) { return !is_on_this_machine(each); });
  if (addresses.empty()) return {};
  const std::vector<StoreCredentials> own = control::collect_credentials();
  for (const os::Endpoint& address : addresses) {
    for (const StoreCredentials& each : own) {
      if (each.store == address || (each.store.is_wildcard() && each.store.port == address.port))
        return each;
    }
  }
  // A job that is known to be on one machine listens on loopback instead of the address it was
  // given.
  const auto number = os::resolve(locator.host, 0, os::Lookup::numeric).endpoints;
  if (!number.empty() && number.front().is_loopback()) return {};
  for (const StoreCredentials& each : own) {
    const bool stands_in = each.store == os::loopback.with_port(locator.port) ||
                           each.store == os::loopback_v6.with_port(locator.port);
    if (stands_in && std::ranges::all_of(addresses, has_no_listener)) return each;
  }
  return {};
}

/// Returns the local store called `name` or, if that is empty, the only one.
StoreAccess choose_local_store(const std::string& name) {
  std::vector<StoreCredentials> found = control::collect_credentials();
  std::erase_if(found, [&](const StoreCredentials& each) {
    return !name.empty() && each.store.to_string() != name;
  });
  if (found.size() == 1) return access_by(found.front());
  if (found.empty()) {
    throw std::runtime_error(
        core::format("no job of yours has its store {}; give the store's host:port",
                     name.empty() ? "on this machine" : "at " + name));
  }
  std::string list;
  for (const StoreCredentials& each : found) {
    list +=
        core::format("{}{} (pid {})", list.empty() ? "" : ", ", each.store.to_string(), each.pid);
  }
  throw std::runtime_error("several jobs of yours run here; give one of " + list);
}

}  // namespace

control::StoreLocator parse_address(const std::string& address, const char* source) {
  const auto found = control::find_address(address, source, os::read_variable);
  if (const auto* cause = std::get_if<core::ErrorInfo>(&found))
    throw std::runtime_error(cause->text);
  return std::get<control::StoreLocator>(found);
}

control::Secret read_secret(Default fallback) {
  control::Secret secret;
  core::MaybeError fault = control::find_secret({}, os::read_variable, secret);
  if (!fault && !secret && fallback == Default::users_own)
    fault = control::find_default_secret(os::read_variable, secret);
  if (fault) throw std::runtime_error(fault->text);
  return secret;
}

StoreAccess locate_store(const std::string& address) {
  const bool in_environment =
      os::read_variable("MASTER_ADDR") != nullptr || os::read_variable("TUTTI_ADDRESS") != nullptr;
  const std::string word = core::lower_case(control::trim_input(address));
  if (word.empty() ? !in_environment : word.starts_with(os::local_prefix))
    return choose_local_store(word);
  const control::StoreLocator locator = parse_address(word.empty() ? word : address, "ADDRESS");
  const control::StoreResolver::Result found =
      control::StoreResolver({.locator = locator}).look_at_address();
  if (found.endpoints.empty()) {
    throw std::runtime_error(core::format("cannot look up '{}': {}", locator.host, found.problem));
  }
  const std::optional<StoreCredentials> own = find_own_store(locator, found.endpoints);
  return own ? access_by(*own) : StoreAccess{locator, read_secret()};
}

}  // namespace tutti::cli
