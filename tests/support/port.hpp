#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <string>

#include "os/net/socket.hpp"

namespace test {

/// A loopback port that no other test can be given, and that a store can still listen on.
class Port {
 public:
  Port() {
    const int on = 1;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in any{};
    any.sin_family = AF_INET;
    any.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (::bind(socket_.get(), reinterpret_cast<sockaddr*>(&any), sizeof any) != 0) std::abort();
  }

  [[nodiscard]] tutti::os::Endpoint endpoint() const { return tutti::os::local_endpoint(socket_); }
  [[nodiscard]] std::string address() const { return endpoint().to_string(); }

 private:
  tutti::os::UniqueFd socket_ =
      tutti::os::UniqueFd::from([] { return ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); });
};

}  // namespace test
