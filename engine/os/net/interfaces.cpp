#include "os/net/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>

#include "core/util/text.hpp"
#include "os/files.hpp"
#include "os/net/native_address.hpp"
#include "os/net/socket.hpp"

namespace tutti::os {
namespace {

/// Adds the interfaces of the routes whose mask, in that column of the table, is all zeros.
void add_default_routes(const char* table, std::size_t mask, std::size_t name,
                        std::set<std::string>& names) {
  std::istringstream in(read_system_file(table));
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    const std::vector<std::string> columns{std::istream_iterator<std::string>(words), {}};
    if (columns.size() > std::max(mask, name) &&
        columns[mask].find_first_not_of('0') == std::string::npos) {
      names.insert(columns[name]);
    }
  }
}

bool is_link_local(const Endpoint& endpoint) {
  const auto& bytes = endpoint.address;
  return endpoint.family == Endpoint::Family::v6 && bytes[0] == 0xfe && (bytes[1] & 0xc0U) == 0x80;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  std::set<std::string> routed;
  add_default_routes("/proc/thread-self/net/route", 7, 0, routed);
  add_default_routes("/proc/thread-self/net/ipv6_route", 1, 9, routed);
  std::vector<Interface> found;
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) return found;
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr == nullptr ? AF_UNSPEC : each->ifa_addr->sa_family;
    if ((family != AF_INET && family != AF_INET6) || (each->ifa_flags & IFF_UP) == 0) continue;
    const Endpoint address = NativeAddress(*each->ifa_addr).endpoint();
    if (is_link_local(address)) continue;
    found.push_back(
        {each->ifa_name, address, !address.is_loopback() && routed.contains(each->ifa_name)});
  }
  ::freeifaddrs(all);
  return found;
}

std::string describe_route(const Endpoint& peer) {
  if (peer.is_loopback()) return "on loopback";
  NativeAddress address(peer);
  const UniqueFd probe =
      UniqueFd::from([&] { return ::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (!probe || ::connect(probe.get(), address.get(), address.size) != 0) return no_route;
  const Endpoint source = local_endpoint(probe).with_port(0);
  // A rank that waits for its store asks at every dial, and a host may have hundreds of interfaces.
  thread_local Interface used;
  if (used.address != source) {
    const std::vector<Interface> interfaces = list_interfaces();
    const auto found = std::ranges::find(interfaces, source, &Interface::address);
    used = found == interfaces.end() ? Interface{"", source} : *found;
  }
  return core::format("from {}{}{}", source.host(), used.name.empty() ? "" : " on ", used.name);
}

}  // namespace tutti::os
