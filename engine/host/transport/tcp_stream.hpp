#pragma once

#include <memory>
#include <span>
#include <vector>

#include "os/net/socket.hpp"
#include "os/net/tls.hpp"

namespace tutti::host {

/// The byte stream of a TCP link, optionally under TLS. Its functions behave like those in
/// os/net/socket.hpp.
class TcpStream {
 public:
  using Bytes = std::span<const std::byte>;

  TcpStream(os::UniqueFd socket, std::unique_ptr<os::Tls> tls)
      : socket_(std::move(socket)), tls_(std::move(tls)) {}

  /// Bytes count as written once the kernel has them. Until then, pass the same bytes again.
  std::ptrdiff_t write_some(Bytes first, Bytes second) {
    return tls_ ? write_encrypted(first, second) : os::write_some(socket_, first, second);
  }
  std::ptrdiff_t read_some(std::span<std::byte> into) {
    return tls_ ? read_encrypted(into) : os::read_some(socket_, into);
  }
  /// Whether input is buffered here, so that a read may succeed though the socket is not readable.
  [[nodiscard]] bool holds_input() const {
    return tls_ && (!unread_.empty() || tls_->has_plain_text());
  }
  [[nodiscard]] const os::UniqueFd& socket() const noexcept { return socket_; }

 private:
  std::ptrdiff_t write_encrypted(Bytes first, Bytes second);
  std::ptrdiff_t read_encrypted(std::span<std::byte> into);

  os::UniqueFd socket_;
  std::unique_ptr<os::Tls> tls_;
  std::vector<std::byte> first_record_;
  std::vector<std::byte> output_;
  Bytes unsent_;               ///< The part of `output_` not yet written.
  std::size_t encrypted_ = 0;  ///< The plaintext size of `output_`.
  std::vector<std::byte> input_;
  Bytes unread_;  ///< The part of `input_` not yet decrypted.
};

}  // namespace tutti::host
