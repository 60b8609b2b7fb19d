#pragma once

// Operations that only Unix sockets support.

#include <cstddef>
#include <span>
#include <vector>

#include "os/net/endpoint.hpp"
#include "os/unique_fd.hpp"

namespace tutti::os {

struct Peer {
  int pid = 0;  ///< In this process's pid namespace; 0 if it is not visible there.
  bool is_same_user = false;
};
/// The process at the other end.
Peer local_peer(int socket);

/// All of tutti's Unix sockets that listen in this network namespace.
std::vector<Endpoint> list_local_listeners();

/// As `write_some` and `read_some`, with a descriptor that travels beside the bytes. The read
/// leaves `attached` alone if none came.
std::ptrdiff_t write_with(const UniqueFd& socket, std::span<const std::byte> bytes,
                          const UniqueFd& attached);
std::ptrdiff_t read_with(const UniqueFd& socket, std::span<std::byte> into, UniqueFd& attached);

/// A datagram socket with a random name. On failure it is empty and `errno` is set.
UniqueFd open_doorbell();
/// Makes the doorbell called `name` readable, if it exists.
void ring_doorbell(const UniqueFd& own, std::uint64_t name);
/// Discards what has been sent to a doorbell.
void silence_doorbell(const UniqueFd& doorbell);

}  // namespace tutti::os
