// Two rings in shared memory. A Unix socket beside them wakes a sleeping end, passes descriptors,
// and closes when the peer's process exits.

#include <array>
#include <cerrno>
#include <utility>

#include "host/transport/ring.hpp"
#include "os/net/local_socket.hpp"
#include "os/net/socket.hpp"
#include "os/random.hpp"

namespace tutti::host {
namespace {

std::span<std::byte> half(const os::SharedMemory& memory, bool first) {
  const std::size_t size = memory.bytes().size() / 2;
  return memory.bytes().subspan(first ? 0 : size, size);
}

class ShmLink final : public Link {
 public:
  ShmLink(core::Reactor& reactor, os::UniqueFd socket, os::SharedMemory memory, bool lower,
          core::Reactor::Callback wake)
      : socket_(std::move(socket)),
        watcher_(reactor.make_fd_watcher(socket_.get(), std::move(wake))),
        memory_(std::move(memory)),
        out_(half(memory_, lower)),
        in_(half(memory_, !lower)),
        reports_(out_.reports, in_.reports),
        peer_(os::local_peer(socket_.get()).pid) {
    part_bytes_ = out_.max_chunk();
    out_.control.cookie = cookie_;
    out_.control.cookie_address = reinterpret_cast<Address>(&cookie_);
  }

  IoStatus write(const FrameHeader& header, const std::byte* payload) override {
    if (hung_up_) return closed();
    in_.prefetch();  // In an exchange, this rank reads next.
    return wake_peer(out_.write(header, payload), out_.control.reader_sleeps);
  }

  IoStatus read_header(FrameHeader& header) override {
    return broken_if_hung_up(in_.read_header(header));
  }
  IoStatus read_payload(std::byte* target) override {
    return broken_if_hung_up(wake_peer(in_.read_payload(target), in_.control.writer_sleeps));
  }
  [[nodiscard]] const std::byte* payload_in_place() const override {
    return in_.payload_in_place();
  }

  [[nodiscard]] bool allows_remote_read() const override {
    return !out_.control.remote_read_disabled;
  }

  bool remote_read(std::uint64_t rts_id, Address from, std::span<std::byte> into) override {
    Ring::Control& control = in_.control;
    if (control.remote_read_disabled) return false;
    // Reading the cookie proves that the process id still belongs to the peer.
    std::uint64_t cookie = 0;
    const bool copied = os::read_from_process(
        peer_,
        {{{from, into}, {control.cookie_address, std::as_writable_bytes(std::span(&cookie, 1))}}});
    const bool forbidden = !copied && errno != EFAULT;
    // A read-modify-write, so that all of the copy's reads are ordered before this check.
    const bool revoked = rts_id <= control.revoked.fetch_add(0);
    if (forbidden || (!revoked && (!copied || cookie != control.cookie))) {
      control.remote_read_disabled = true;
    }
    return !revoked && !control.remote_read_disabled;
  }

  void revoke(std::uint64_t rts_id) override { out_.control.revoked = rts_id; }

  bool shares_cpu(int cpu) override {
    constexpr auto relaxed = std::memory_order_relaxed;
    std::atomic<std::int32_t>& own = out_.control.writer_cpu;
    // Stored only after a move, so that the peer keeps the cache line.
    if (own.load(relaxed) != cpu + 1) own.store(cpu + 1, relaxed);
    return cpu >= 0 && in_.control.writer_cpu.load(relaxed) == cpu + 1;
  }

  bool send_file(const os::UniqueFd& file) override {
    return os::write_with(socket_, std::array{std::byte{1}}, file) > 0;
  }

  std::vector<os::UniqueFd> take_files() override {
    read_socket();
    return std::exchange(files_, {});
  }

  [[nodiscard]] ReportRings* report_rings() override { return &reports_; }

  bool await(bool readable, bool writable) override {
    if (readable || writable) {
      read_socket();
      if (readable) in_.control.reader_sleeps = true;
      if (writable) out_.control.writer_sleeps = true;
      if (hung_up_ || (readable && in_.may_advance()) || (writable && out_.may_advance())) {
        return false;
      }
    }
    watcher_->await(readable || writable, false);
    return true;
  }

 private:
  void read_socket() {
    std::array<std::byte, 64> wake_ups{};
    std::ptrdiff_t heard = 1;
    while (heard > 0) {
      os::UniqueFd file;
      heard = os::read_with(socket_, wake_ups, file);
      if (file) files_.push_back(std::move(file));
    }
    hung_up_ = heard == os::stream_ended;
  }

  static IoStatus closed() {
    errno = 0;
    return IoStatus::broken;
  }
  [[nodiscard]] IoStatus broken_if_hung_up(IoStatus status) const {
    return status == IoStatus::blocked && hung_up_ ? closed() : status;
  }

  IoStatus wake_peer(IoStatus status, std::atomic<bool>& sleeps) {
    if ((status == IoStatus::done || status == IoStatus::moving) && sleeps &&
        sleeps.exchange(false)) {
      os::write_some(socket_, std::array{std::byte{1}});
    }
    return status;
  }

  os::UniqueFd socket_;
  std::unique_ptr<core::FdWatcher> watcher_;
  os::SharedMemory memory_;
  RingWriter out_;
  RingReader in_;
  ReportRings reports_;
  std::vector<os::UniqueFd> files_;
  int peer_;
  std::uint64_t cookie_ = os::random_id();
  bool hung_up_ = false;
};

}  // namespace

std::unique_ptr<Link> make_shm_link(core::Reactor& reactor, os::UniqueFd socket,
                                    os::SharedMemory memory, bool lower,
                                    core::Reactor::Callback wake) {
  return std::make_unique<ShmLink>(reactor, std::move(socket), std::move(memory), lower,
                                   std::move(wake));
}

}  // namespace tutti::host
