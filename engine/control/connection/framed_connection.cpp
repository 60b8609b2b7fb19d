#include "control/connection/framed_connection.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "os/net/local_socket.hpp"

namespace tutti::control {
namespace {

constexpr std::size_t prefix = sizeof(std::uint32_t);

/// With the records' headers and tags, and a change of keys.
std::size_t sealed_size(std::size_t bytes) { return bytes + (bytes / 512) + 128; }

void append_frame(Frame frame, Bytes& to) {
  const Bytes length = encode(static_cast<std::uint32_t>(frame.size()));
  to.insert(to.end(), length.begin(), length.end());
  to.insert(to.end(), frame.begin(), frame.end());
}

}  // namespace

void seal(os::Tls& tls, Frame frame, Bytes& records) {
  Bytes plain;
  append_frame(frame, plain);
  tls.encrypt(plain, records);
}

std::optional<Bytes> unseal(os::Tls& tls, Frame records) {
  Bytes plain(records.size());
  const std::ptrdiff_t size = tls.decrypt(records, plain);
  if (size < std::ptrdiff_t{prefix} || !records.empty() || tls.has_plain_text()) return {};
  plain.resize(static_cast<std::size_t>(size));
  if (decode<std::uint32_t>(plain) != plain.size() - prefix) return {};
  plain.erase(plain.begin(), plain.begin() + prefix);
  return plain;
}

ConnectionPtr FramedConnection::open(core::Reactor& reactor, os::UniqueFd socket) {
  auto self = std::make_shared<FramedConnection>();
  self->socket_ = std::move(socket);
  self->watcher_ = reactor.make_fd_watcher(self->socket_.get(), [weak = std::weak_ptr(self)] {
    if (const auto alive = weak.lock()) alive->on_ready();
  });
  return self;
}

void FramedConnection::listen(Handlers handlers) {
  handlers_ = std::move(handlers);
  watch();
}

void FramedConnection::send(Frame frame, const os::UniqueFd& attachment) {
  if (!watcher_ || write_error_ != 0) return;
  Bytes records;
  if (tls_) seal(*tls_, frame, records);
  append_frame(tls_ ? records : frame, output_);
  flush(attachment);
  watch();
}

bool FramedConnection::drain() {
  flush();
  return flushed() && os::all_sent(socket_);
}

// A Unix socket has no reset, so a truncated frame stands in for one.
void FramedConnection::break_off() {
  os::reset_on_close(socket_);
  if (flushed() && os::local_endpoint(socket_).family == os::Endpoint::Family::local)
    os::write_some(socket_, std::array{std::byte{0}});
}

os::UniqueFd FramedConnection::release() {
  watcher_.reset();
  return std::move(socket_);
}

// A failed write does not end the connection: the peer's last frames may still be unread.
void FramedConnection::flush(const os::UniqueFd& attachment) {
  if (output_.empty()) return;
  const std::ptrdiff_t moved =
      attachment ? os::write_with(socket_, output_, attachment) : os::write_some(socket_, output_);
  if (moved == os::stream_ended) {
    write_error_ = errno;
    output_.clear();
  } else {
    output_.erase(output_.begin(), output_.begin() + moved);
  }
}

void FramedConnection::watch() {
  if (watcher_) watcher_->await(static_cast<bool>(handlers_.on_frame), !output_.empty());
}

void FramedConnection::on_ready() {
  constexpr int reads_per_turn = 64;
  if (!watcher_) return;
  flush();
  // One reference is the caller's. With no other left, a handler has dropped the connection.
  for (int i = 0; i < reads_per_turn && watcher_ && weak_from_this().use_count() > 1; ++i) {
    if (!handlers_.on_frame || !read_one()) break;
  }
  watch();
}

bool FramedConnection::read_one() {
  constexpr std::size_t max_at_once = 64U << 10U;
  const std::size_t have = input_.size();
  const auto total = [&] { return prefix + decode<std::uint32_t>(input_).value_or(0); };
  const std::size_t want = std::min(total() - have, max_at_once);
  input_.resize(have + want);
  const std::span room = std::span(input_).subspan(have);
  const std::ptrdiff_t moved = handlers_.takes_attachment
                                   ? os::read_with(socket_, room, attachment_)
                                   : os::read_some(socket_, room);
  if (moved == os::stream_ended) {
    if (errno == 0) errno = have == 0 ? write_error_ : ECONNRESET;  // Part of a frame is lost.
    end(errno);
    return false;
  }
  input_.resize(have + static_cast<std::size_t>(moved));
  if (total() - prefix > (tls_ ? sealed_size(handlers_.frame_limit) : handlers_.frame_limit)) {
    end(EMSGSIZE);
    return false;
  }
  if (input_.size() == total()) {
    const Bytes frame = std::exchange(input_, {});
    const Frame body = Frame(frame).subspan(prefix);
    const std::optional<Bytes> plain = tls_ ? unseal(*tls_, body) : std::nullopt;
    if (tls_ && !plain) {
      end(EBADMSG);
      return false;
    }
    const auto handler = handlers_.on_frame;  // A copy, since it may replace itself.
    handler(plain ? *plain : body);
  }
  return moved > 0;
}

void FramedConnection::end(int error) {
  watcher_.reset();
  output_.clear();
  std::exchange(handlers_, {}).on_end(error);
}

}  // namespace tutti::control
