#include "os/net/endpoint.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <cstdlib>
#include <cstring>

#include "core/util/text.hpp"
#include "os/net/native_address.hpp"

namespace tutti::os {

using Family = Endpoint::Family;

Endpoint Endpoint::local(std::uint64_t name) {
  Endpoint result{.family = Family::local};
  std::memcpy(result.address.data(), &name, sizeof name);
  return result;
}

std::uint64_t Endpoint::name() const {
  std::uint64_t result = 0;
  std::memcpy(&result, address.data(), sizeof result);
  return result;
}

bool Endpoint::is_loopback() const {
  if (family == Family::v4) return address[0] == 127;
  return family == Family::local || address == loopback_v6.address;
}

bool Endpoint::is_wildcard() const {
  return family != Family::local && address == Endpoint{}.address;
}

std::string Endpoint::host() const {
  if (family == Family::local) return core::format("{}{}", local_prefix, name());
  std::array<char, INET6_ADDRSTRLEN> digits{};
  ::inet_ntop(family == Family::v6 ? AF_INET6 : AF_INET, address.data(), digits.data(),
              digits.size());
  return digits.data();
}

std::string Endpoint::to_string() const {
  if (family == Family::local) return host();
  return family == Family::v6 ? core::format("[{}]:{}", host(), port)
                              : core::format("{}:{}", host(), port);
}

template <class Address>
void NativeAddress::assign(const Address& address) {
  std::memcpy(&storage_, &address, sizeof address);
  size = sizeof address;
}

template <class Address>
Address NativeAddress::as() const {
  Address address{};
  std::memcpy(&address, &storage_, sizeof address);
  return address;
}

NativeAddress::NativeAddress(const Endpoint& endpoint) {
  if (endpoint.family == Family::local) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    // A zero stands in place of the @. This must not allocate, since it is on the way of a wake-up.
    const char* const end =
        fmt::format_to(&address.sun_path[1], "{}{}", local_prefix.substr(1), endpoint.name());
    assign(address);
    size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  } else if (endpoint.family == Family::v6) {
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_port = htons(endpoint.port);
    std::memcpy(&address.sin6_addr, endpoint.address.data(), sizeof address.sin6_addr);
    assign(address);
  } else {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(endpoint.port);
    std::memcpy(&address.sin_addr, endpoint.address.data(), sizeof address.sin_addr);
    assign(address);
  }
}

NativeAddress::NativeAddress(const sockaddr& address)
    : size(address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in)) {
  std::memcpy(&storage_, &address, size);
}

Endpoint NativeAddress::endpoint() const {
  Endpoint result;
  if (family() == AF_UNIX) {
    const auto address = as<sockaddr_un>();
    result = Endpoint::local(std::strtoull(&address.sun_path[local_prefix.size()], nullptr, 10));
  } else if (family() == AF_INET6) {
    const auto address = as<sockaddr_in6>();
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&address.sin6_addr);
    std::memcpy(result.address.data(), &address.sin6_addr.s6_addr[mapped ? 12 : 0],
                mapped ? 4 : 16);
    result.family = mapped ? Family::v4 : Family::v6;
    result.port = ntohs(address.sin6_port);
  } else {
    const auto address = as<sockaddr_in>();
    std::memcpy(result.address.data(), &address.sin_addr, sizeof address.sin_addr);
    result.port = ntohs(address.sin_port);
  }
  return result;
}

}  // namespace tutti::os
