#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "core/util/reactor.hpp"
#include "os/net/local_socket.hpp"
#include "os/net/socket.hpp"

namespace tutti::host {

/// A socket through which any rank on the machine can wake this one, with no link between the two.
/// It carries no data, so a stranger who rings can only cause a needless poll.
class Doorbell {
 public:
  /// `socket` is from `os::open_doorbell`. `wake` runs on the reactor.
  Doorbell(core::Reactor& reactor, os::UniqueFd socket, core::Reactor::Callback wake)
      : socket_(std::move(socket)),
        name_(os::local_endpoint(socket_).name()),
        watcher_(reactor.make_fd_watcher(socket_.get(), [rung = rung_, wake = std::move(wake)] {
          *rung = true;
          wake();
        })) {}

  [[nodiscard]] std::uint64_t name() const noexcept { return name_; }
  /// Wakes the rank whose doorbell has that name.
  void ring(std::uint64_t name) const { os::ring_doorbell(socket_, name); }

  /// Calls `wake` once when it rings, or with false, cancels that.
  void await(bool wanted) { watcher_->await(wanted, false); }
  /// Whether `wake` has been called since the last answer.
  bool answer() {
    if (!rung_->load(std::memory_order_relaxed) || !rung_->exchange(false)) return false;
    os::silence_doorbell(socket_);
    return true;
  }

 private:
  os::UniqueFd socket_;
  std::uint64_t name_;
  std::shared_ptr<std::atomic<bool>> rung_ = std::make_shared<std::atomic<bool>>();
  std::unique_ptr<core::FdWatcher> watcher_;
};

}  // namespace tutti::host
