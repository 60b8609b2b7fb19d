#pragma once

// Non-blocking Unix sockets in the abstract namespace, so that no file outlives them. They reach
// one network namespace. An empty Descriptor comes with `errno`.

#include <cstddef>
#include <cstdint>
#include <span>

#include "os/descriptor.hpp"

namespace tutti::os {

Descriptor listen_locally(std::uint64_t name);
Descriptor connect_locally(std::uint64_t name);

/// The process at the other end, as this one numbers it; 0 if it cannot see that.
int peer_process(const Descriptor& socket);

/// As `write_some` and `read_some`, with a descriptor that travels beside the bytes. The read
/// leaves `attached` alone if none came.
std::ptrdiff_t write_with(const Descriptor& socket, std::span<const std::byte> bytes,
                          const Descriptor& attached);
std::ptrdiff_t read_with(const Descriptor& socket, std::span<std::byte> into, Descriptor& attached);

}  // namespace tutti::os
