#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "host/transport/link.hpp"
#include "host/transport/tcp_stream.hpp"

namespace tutti::host {
namespace {

IoStatus status_of(std::ptrdiff_t moved) {
  if (moved == os::stream_ended) return IoStatus::broken;
  return moved == 0 ? IoStatus::blocked : IoStatus::moving;
}

class TcpLink final : public Link {
 public:
  TcpLink(core::Reactor& reactor, TcpStream stream, core::Reactor::Callback wake)
      : stream_(std::move(stream)),
        watcher_(reactor.make_fd_watcher(stream_.socket().get(), std::move(wake))) {
    os::tune_for_data(stream_.socket());
  }

  IoStatus write(const FrameHeader& header, const std::byte* payload) override {
    const std::size_t of_header = std::min(written_, sizeof header);
    const std::ptrdiff_t moved =
        stream_.write_some(std::as_bytes(std::span(&header, 1)).subspan(of_header),
                           std::span(payload, header.length).subspan(written_ - of_header));
    if (moved <= 0) return status_of(moved);
    written_ += static_cast<std::size_t>(moved);
    if (written_ < sizeof header + header.length) return IoStatus::moving;
    written_ = 0;
    return IoStatus::done;
  }

  IoStatus read_header(FrameHeader& header) override {
    if (staged_.size() < sizeof header) {
      const IoStatus status = refill();
      if (staged_.size() < sizeof header) return status;
    }
    std::memcpy(&header, staged_.data(), sizeof header);
    staged_ = staged_.subspan(sizeof header);
    length_ = header.length;
    read_ = 0;
    return IoStatus::done;
  }

  IoStatus read_payload(std::byte* target) override {
    const std::size_t before = read_;
    unstage(target);
    if (read_ == length_) return IoStatus::done;
    IoStatus status{};
    if (target == nullptr) {
      status = refill();
    } else {
      const std::ptrdiff_t moved = stream_.read_some({target + read_, length_ - read_});
      if (moved > 0) read_ += static_cast<std::size_t>(moved);
      status = status_of(moved);
    }
    if (read_ == length_) return IoStatus::done;
    return status == IoStatus::blocked && read_ != before ? IoStatus::moving : status;
  }

  bool await(bool readable, bool writable) override {
    if (readable && stream_.holds_input()) return false;
    watcher_->await(readable, writable);
    return true;
  }
  [[nodiscard]] bool delivered() const override { return os::all_acknowledged(stream_.socket()); }
  [[nodiscard]] os::TcpHealth health() const override { return os::tcp_health(stream_.socket()); }

 private:
  IoStatus refill() {
    const std::size_t kept = staged_.size();
    if (kept != 0) std::memmove(staging_.data(), staged_.data(), kept);
    const std::ptrdiff_t moved = stream_.read_some(std::span(staging_).subspan(kept));
    staged_ = {staging_.data(), kept + (moved > 0 ? static_cast<std::size_t>(moved) : 0)};
    return status_of(moved);
  }

  void unstage(std::byte* target) {
    const std::size_t taken = std::min(length_ - read_, staged_.size());
    if (target != nullptr) std::copy_n(staged_.data(), taken, target + read_);
    staged_ = staged_.subspan(taken);
    read_ += taken;
  }

  TcpStream stream_;
  std::unique_ptr<core::FdWatcher> watcher_;
  std::size_t written_ = 0;  ///< Bytes of the outgoing frame written, including its header.
  std::size_t length_ = 0;   ///< The size of the incoming payload.
  std::size_t read_ = 0;
  /// Lets one system call read a whole small frame, or several.
  std::array<std::byte, 8192> staging_{};
  std::span<const std::byte> staged_;
};

}  // namespace

std::unique_ptr<Link> make_tcp_link(core::Reactor& reactor, os::UniqueFd socket,
                                    std::unique_ptr<os::Tls> tls, core::Reactor::Callback wake) {
  return std::make_unique<TcpLink>(reactor, TcpStream(std::move(socket), std::move(tls)),
                                   std::move(wake));
}

}  // namespace tutti::host
