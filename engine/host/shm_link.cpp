// Two rings in shared memory. A local socket beside them wakes an end that sleeps, and closes when
// the peer's process ends.

#include <array>
#include <cerrno>
#include <utility>

#include "host/ring.hpp"
#include "os/local_socket.hpp"
#include "os/random.hpp"
#include "os/socket.hpp"

namespace tutti::host {
namespace {

std::span<std::byte> half(const os::SharedMemory& memory, bool first) {
  const std::size_t size = memory.bytes().size() / 2;
  return memory.bytes().subspan(first ? 0 : size, size);
}

class ShmLink final : public Link {
 public:
  ShmLink(core::Reactor& reactor, os::Descriptor socket, os::SharedMemory memory, bool lower,
          core::Reactor::Callback wake)
      : socket_(std::move(socket)),
        watch_(reactor.make_watch(socket_.get(), std::move(wake))),
        memory_(std::move(memory)),
        out_(half(memory_, lower)),
        in_(half(memory_, !lower)),
        notes_(out_.notes, in_.notes),
        peer_(os::local_peer(socket_.get()).pid) {
    part_bytes_ = out_.max_chunk();
    out_.control.mark = mark_;
    out_.control.mark_address = reinterpret_cast<Address>(&mark_);
  }

  Flow write(const Header& header, const std::byte* payload) override {
    if (hung_up_) return closed();
    in_.prefetch();  // In an exchange, this rank reads next.
    return rouse(out_.write(header, payload), out_.control.reader_sleeps);
  }

  Flow read_header(Header& header) override { return unless_over(in_.read_header(header)); }
  Flow read_payload(std::byte* target) override {
    return unless_over(rouse(in_.read_payload(target), in_.control.writer_sleeps));
  }
  [[nodiscard]] const std::byte* payload_in_place() const override {
    return in_.payload_in_place();
  }

  [[nodiscard]] bool lends() const override { return !out_.control.reader_cannot_pull; }

  bool pull(std::uint64_t offer, Address from, std::span<std::byte> into) override {
    Ring::Control& control = in_.control;
    if (control.reader_cannot_pull) return false;
    // The mark proves that the process id still means the peer.
    std::uint64_t mark = 0;
    const bool copied = os::read_from_process(
        peer_,
        {{{from, into}, {control.mark_address, std::as_writable_bytes(std::span(&mark, 1))}}});
    const bool forbidden = !copied && errno != EFAULT;
    // A write orders all of the copy's reads before it.
    const bool recalled = offer <= control.recalled.fetch_add(0);
    if (forbidden || (!recalled && (!copied || mark != control.mark))) {
      control.reader_cannot_pull = true;
    }
    return !recalled && !control.reader_cannot_pull;
  }

  void recall(std::uint64_t offer) override { out_.control.recalled = offer; }

  [[nodiscard]] NoteRings* notes() override { return &notes_; }

  bool await(bool readable, bool writable) override {
    if (readable || writable) {
      std::array<std::byte, 64> bells{};
      std::ptrdiff_t heard = 1;
      while (heard > 0) heard = os::read_some(socket_, bells);
      hung_up_ = heard == os::stream_ended;
      if (readable) in_.control.reader_sleeps = true;
      if (writable) out_.control.writer_sleeps = true;
      if (hung_up_ || (readable && in_.may_advance()) || (writable && out_.may_advance())) {
        return false;
      }
    }
    watch_->await(readable || writable, false);
    return true;
  }

 private:
  static Flow closed() {
    errno = 0;
    return Flow::broken;
  }
  [[nodiscard]] Flow unless_over(Flow flow) const {
    return flow == Flow::blocked && hung_up_ ? closed() : flow;
  }

  Flow rouse(Flow flow, std::atomic<bool>& sleeps) {
    if ((flow == Flow::done || flow == Flow::moving) && sleeps && sleeps.exchange(false)) {
      os::write_some(socket_, std::array{std::byte{1}});
    }
    return flow;
  }

  os::Descriptor socket_;
  std::unique_ptr<core::Watch> watch_;
  os::SharedMemory memory_;
  RingWriter out_;
  RingReader in_;
  NoteRings notes_;
  int peer_;
  std::uint64_t mark_ = os::random_id();
  bool hung_up_ = false;
};

}  // namespace

std::unique_ptr<Link> make_shm_link(core::Reactor& reactor, os::Descriptor socket,
                                    os::SharedMemory memory, bool lower,
                                    core::Reactor::Callback wake) {
  return std::make_unique<ShmLink>(reactor, std::move(socket), std::move(memory), lower,
                                   std::move(wake));
}

}  // namespace tutti::host
