#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/reactor.hpp"
#include "os/socket.hpp"

namespace tutti::host {

/// A stream of bytes to one peer and back. It never blocks, and it copies: no caller's memory is
/// in use once a call has returned.
class Link {
 public:
  virtual ~Link() = default;

  /// These return the bytes moved, 0 if the link is not ready, or `os::stream_ended`.
  virtual std::ptrdiff_t write(std::span<const std::byte> first,
                               std::span<const std::byte> second) = 0;
  virtual std::ptrdiff_t read(std::span<std::byte> into) = 0;

  /// Wakes the loop once when the link is ready. With neither, holds nothing on the loop.
  virtual void await(bool readable, bool writable) = 0;
  /// Whether the peer can still get all that was written if this process ends now.
  [[nodiscard]] virtual bool delivered() const = 0;
};

std::unique_ptr<Link> make_tcp_link(core::Reactor& reactor, os::Descriptor socket,
                                    core::Reactor::Callback wake);
/// A link from a rank to itself.
std::unique_ptr<Link> make_self_link();

}  // namespace tutti::host
