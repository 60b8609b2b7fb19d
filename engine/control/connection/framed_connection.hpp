#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "control/protocol/serialize.hpp"
#include "core/util/reactor.hpp"
#include "os/net/socket.hpp"
#include "os/net/tls.hpp"

namespace tutti::control {

/// Appends a frame's TLS records. Its length is among what they protect.
void seal(os::Tls& tls, Frame frame, Bytes& records);
/// Returns nothing unless the records hold exactly one frame and are intact.
std::optional<Bytes> unseal(os::Tls& tls, Frame records);

/// Frames over a socket, each a 32-bit length and that many bytes. For one thread. Handlers never
/// run inside a call to it, and may drop it. Dropping the last reference closes the socket.
class FramedConnection : public std::enable_shared_from_this<FramedConnection> {
 public:
  static constexpr std::size_t max_frame = 16U << 20U;

  struct Handlers {
    std::function<void(Frame)> on_frame{};
    /// Takes an `errno`: 0 for an orderly end, EMSGSIZE for a frame over the limit, EBADMSG for
    /// one that has been changed.
    std::function<void(int)> on_end{};
    std::size_t frame_limit = max_frame;
    bool takes_attachment = false;  ///< On a local socket.
  };

  static std::shared_ptr<FramedConnection> open(core::Reactor& reactor, os::UniqueFd socket);

  /// Nothing is read while there is no `on_frame`.
  void listen(Handlers handlers);
  /// Encrypts all later frames with `tls`, or none if it is null. Returns the previous one. Each
  /// frame is decrypted whole on arrival, so TLS never holds bytes back.
  std::unique_ptr<os::Tls> exchange_tls(std::unique_ptr<os::Tls> tls) {
    return std::exchange(tls_, std::move(tls));
  }
  /// A descriptor can be attached to the first frame on a local socket.
  void send(Frame frame, const os::UniqueFd& attachment = {});
  /// The descriptor that was received last.
  os::UniqueFd take_attachment() { return std::move(attachment_); }
  /// Whether the kernel has all that was sent.
  [[nodiscard]] bool flushed() const noexcept { return output_.empty(); }
  /// Writes what it can, and returns whether all has left the machine. A socket that is closed
  /// before that loses the rest as soon as the peer sends it anything.
  [[nodiscard]] bool drain();
  [[nodiscard]] const os::UniqueFd& socket() const noexcept { return socket_; }
  /// Makes closing it look like a broken link to the peer, and not like the exit of this process.
  void break_off();
  /// Gives up the socket. Nothing past the last frame has been read from it.
  os::UniqueFd release();

 private:
  void on_ready();
  bool read_one();
  void end(int error);
  void flush(const os::UniqueFd& attachment = {});
  void watch();

  os::UniqueFd socket_;
  std::unique_ptr<os::Tls> tls_;
  std::unique_ptr<core::FdWatcher> watcher_;
  Handlers handlers_;
  os::UniqueFd attachment_;
  Bytes input_;
  Bytes output_;
  int write_error_ = 0;
};

using ConnectionPtr = std::shared_ptr<FramedConnection>;

}  // namespace tutti::control
