#pragma once

#include <string>
#include <vector>

#include "os/net/endpoint.hpp"

namespace tutti::os {

/// One address of a network interface.
struct Interface {
  std::string name;
  Endpoint address;
  bool has_default_route = false;
};

/// The addresses of the interfaces that are up. Link-local ones are left out, since they mean
/// nothing on another machine.
std::vector<Interface> list_interfaces();

inline constexpr const char* no_route = "with no route";
/// "from 10.0.0.2 on eth0": how this machine would send to `peer`. It sends nothing.
std::string describe_route(const Endpoint& peer);

}  // namespace tutti::os
