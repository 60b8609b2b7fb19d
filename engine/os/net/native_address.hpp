#pragma once

#include <sys/socket.h>

#include "os/net/endpoint.hpp"

namespace tutti::os {

/// An endpoint as the socket calls take it.
class NativeAddress {
 public:
  NativeAddress() = default;
  explicit NativeAddress(const Endpoint& endpoint);
  /// Of an IP address.
  explicit NativeAddress(const sockaddr& address);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] int family() const { return storage_.ss_family; }
  /// An IPv4-mapped IPv6 address is returned as IPv4.
  [[nodiscard]] Endpoint endpoint() const;

  socklen_t size = sizeof(sockaddr_storage);

 private:
  template <class Address>
  void assign(const Address& address);
  template <class Address>
  [[nodiscard]] Address as() const;

  sockaddr_storage storage_{};
};

}  // namespace tutti::os
