#include "control/rendezvous/addresses.hpp"

#include <algorithm>
#include <cerrno>

#include "os/net/socket.hpp"

namespace tutti::control {

core::MaybeError choose_interface(const ConfigValue& choice, Interfaces interfaces,
                                  os::Endpoint& address) {
  const std::string name = choice.trimmed();
  const auto number = os::resolve(name, 0, os::Lookup::numeric).endpoints;
  const os::Interface* best = nullptr;
  std::string all;
  for (const os::Interface& each : interfaces) {
    all += core::format("{}{} {}", all.empty() ? "" : ", ", each.name, each.address.host());
    if (each.name != name && std::ranges::count(number, each.address) == 0) continue;
    if (best == nullptr ||
        (best->address.family != address.family && each.address.family == address.family)) {
      best = &each;
    }
  }
  if (best == nullptr) {
    return core::invalid("{}; give a name or an address of this machine's: {}", choice.quote(),
                         all);
  }
  address = best->address;
  return {};
}

std::vector<os::Endpoint> addresses_to_advertise(Interfaces interfaces, std::uint16_t port) {
  std::vector<os::Endpoint> addresses;
  for (const bool routed : {true, false}) {
    for (const os::Interface& each : interfaces) {
      if (each.has_default_route == routed && !each.address.is_loopback() &&
          addresses.size() < StoreAdvertisement::max_addresses) {
        addresses.push_back(each.address.with_port(port));
      }
    }
  }
  return addresses;
}

std::vector<os::Endpoint> addresses_to_dial(std::vector<os::Endpoint> advertised, Interfaces own) {
  std::erase_if(advertised, [&](const os::Endpoint& endpoint) {
    return endpoint.is_loopback() ||
           std::ranges::count(own, endpoint.with_port(0), &os::Interface::address) != 0;
  });
  return advertised;
}

std::optional<os::Endpoint> literal_address(const std::string& host, std::uint16_t port) {
  if (core::lower_case(host) == "localhost") return os::usable_loopback().with_port(port);
  const auto found = os::resolve(host, port, os::Lookup::numeric).endpoints;
  if (found.empty()) return {};
  return found.front().is_loopback() ? os::usable_loopback(found.front()) : found.front();
}

StoreSocket open_store_at(const std::string& host, std::uint16_t port) {
  if (const auto endpoint = literal_address(host, port)) {
    os::UniqueFd listener = os::listen_on(*endpoint);
    if (listener || endpoint->is_loopback() || (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT)) {
      return {std::move(listener)};
    }
  }
  return {.listener = os::listen_anywhere(port), .may_rebind = true};
}

}  // namespace tutti::control
