#include "cli/address.hpp"

#include <algorithm>
#include <stdexcept>

#include "control/addresses.hpp"
#include "control/kiosk.hpp"
#include "control/placement.hpp"
#include "os/environment.hpp"
#include "os/socket.hpp"

namespace tutti::cli {
namespace {

using control::Invitation;

bool is_on_this_machine(const os::Endpoint& endpoint) {
  return endpoint.is_loopback() || endpoint.is_wildcard() ||
         std::ranges::count(os::list_interfaces(), endpoint.with_port(0),
                            &os::Interface::address) != 0;
}

/// The one that `name` names, or with none, the only one.
StoreAccess choose_local_store(const std::string& name) {
  std::vector<Invitation> found = control::collect_invitations();
  std::erase_if(found, [&](const Invitation& each) {
    return !name.empty() && each.store.to_string() != name;
  });
  if (found.size() == 1) return {{found.front().store}, found.front().secret};
  if (found.empty()) {
    throw std::runtime_error(core::text("no job of yours has its store ",
                                        name.empty() ? "on this machine" : "at " + name,
                                        "; give the store's host:port"));
  }
  std::string list;
  for (const Invitation& each : found) {
    list += core::text(list.empty() ? "" : ", ", each.store.to_string(), " (pid ", each.pid, ")");
  }
  throw std::runtime_error("several jobs of yours run here; give one of " + list);
}

}  // namespace

control::Venue parse_address(const std::string& address, const char* source) {
  const auto found = control::find_address(address, source, os::read_variable);
  if (const auto* cause = std::get_if<core::Cause>(&found)) throw std::runtime_error(cause->text);
  return std::get<control::Venue>(found);
}

control::Secret read_secret() {
  control::Secret secret;
  const core::Fault fault = control::find_secret({}, os::read_variable, secret);
  if (fault) throw std::runtime_error(fault->text);
  return secret;
}

StoreAccess locate_store(const std::string& address) {
  const bool in_environment =
      os::read_variable("MASTER_ADDR") != nullptr || os::read_variable("TUTTI_ADDRESS") != nullptr;
  if (address.empty() ? !in_environment : address.starts_with(os::local_prefix)) {
    return choose_local_store(address);
  }
  const control::Venue venue = parse_address(address, "ADDRESS");
  const os::Resolution found = os::resolve(venue.host, venue.port, os::Lookup::by_name);
  if (found.endpoints.empty()) {
    throw std::runtime_error(core::text("cannot look up '", venue.host, "': ", found.problem));
  }
  if (is_on_this_machine(found.endpoints.front())) {
    for (const Invitation& own : control::collect_invitations()) {
      if (own.store.port == venue.port) return {{own.store}, own.secret};
    }
  }
  return {found.endpoints, read_secret()};
}

}  // namespace tutti::cli
