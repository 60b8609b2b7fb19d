#include "host/transport/tcp_stream.hpp"

#include <algorithm>

namespace tutti::host {
namespace {

/// Several records share a system call, and still stay in the cache.
constexpr std::size_t batch_bytes = 8 * os::Tls::record_bytes;
constexpr std::size_t min_input_bytes = 4096;

}  // namespace

std::ptrdiff_t TcpStream::write_encrypted(Bytes first, Bytes second) {
  if (unsent_.empty()) {
    second = second.first(std::min(second.size(), batch_bytes));
    encrypted_ = first.size() + second.size();
    // A short payload shares the record of its header.
    const std::size_t joined = second.size() < os::Tls::record_bytes / 2 ? second.size() : 0;
    first_record_.assign(first.begin(), first.end());
    first_record_.insert(first_record_.end(), second.data(), second.data() + joined);
    output_.clear();
    tls_->encrypt(first_record_, output_);
    tls_->encrypt(second.subspan(joined), output_);
    unsent_ = output_;
  }
  const std::ptrdiff_t moved = os::write_some(socket_, unsent_);
  if (moved <= 0) return moved;
  unsent_ = unsent_.subspan(static_cast<std::size_t>(moved));
  return unsent_.empty() ? static_cast<std::ptrdiff_t>(encrypted_) : 0;
}

std::ptrdiff_t TcpStream::read_encrypted(std::span<std::byte> into) {
  for (;;) {
    if (const std::ptrdiff_t moved = tls_->decrypt(unread_, into)) return moved;
    // Only a link that carries large messages pays for a large buffer.
    input_.resize(std::max(input_.size(), std::clamp(into.size(), min_input_bytes, batch_bytes)));
    const std::ptrdiff_t moved = os::read_some(socket_, input_);
    if (moved <= 0) return moved;
    unread_ = Bytes(input_).first(static_cast<std::size_t>(moved));
  }
}

}  // namespace tutti::host
