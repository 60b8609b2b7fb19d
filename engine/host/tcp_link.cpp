#include <array>
#include <utility>

#include "host/link.hpp"

namespace tutti::host {
namespace {

class TcpLink final : public Link {
 public:
  TcpLink(core::Reactor& reactor, os::Descriptor socket, core::Reactor::Callback wake)
      : socket_(std::move(socket)), watch_(reactor.make_watch(socket_.get(), std::move(wake))) {}

  std::ptrdiff_t write(std::span<const std::byte> first,
                       std::span<const std::byte> second) override {
    const std::array parts{iovec{const_cast<std::byte*>(first.data()), first.size()},
                           iovec{const_cast<std::byte*>(second.data()), second.size()}};
    return os::write_some(socket_, parts);
  }

  std::ptrdiff_t read(std::span<std::byte> into) override { return os::read_some(socket_, into); }
  void await(bool readable, bool writable) override { watch_->await(readable, writable); }
  [[nodiscard]] bool delivered() const override { return os::all_acknowledged(socket_); }

 private:
  os::Descriptor socket_;
  std::unique_ptr<core::Watch> watch_;
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(core::Reactor& reactor, os::Descriptor socket,
                                    core::Reactor::Callback wake) {
  return std::make_unique<TcpLink>(reactor, std::move(socket), std::move(wake));
}

}  // namespace tutti::host
