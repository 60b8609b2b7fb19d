#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/util/reactor.hpp"
#include "host/transport/frame_header.hpp"
#include "host/transport/report_rings.hpp"
#include "os/net/socket.hpp"
#include "os/net/tls.hpp"
#include "os/shared_memory.hpp"

namespace tutti::host {

enum class IoStatus : std::uint8_t {
  blocked,  ///< Nothing moved.
  moving,   ///< Something moved, and there is more.
  done,
  broken,  ///< With `errno`, which is 0 for an orderly end.
};

/// Carries frames to one peer and back, in order. It never blocks, and no caller's memory is in
/// use once a call has returned.
class Link {
 public:
  virtual ~Link() = default;

  /// Call it with the same frame until that is done. The payload may move meanwhile.
  virtual IoStatus write(const FrameHeader& header, const std::byte* payload) = 0;

  /// Once this is done, `read_payload` must be, before the next frame.
  virtual IoStatus read_header(FrameHeader& header) = 0;
  /// `target` is for the whole payload. If it is null, what is left is skipped.
  virtual IoStatus read_payload(std::byte* target) = 0;
  /// The payload that is due, if all of it lies in the link's memory, aligned for any element.
  /// It stays there until `read_payload`.
  [[nodiscard]] virtual const std::byte* payload_in_place() const { return nullptr; }

  /// Not 0 if the link is memory. Then each write or read moves this much of a payload, or all that
  /// is left, or nothing; and reading a header changes nothing.
  [[nodiscard]] std::size_t part_bytes() const noexcept { return part_bytes_; }
  [[nodiscard]] bool is_memory() const noexcept { return part_bytes_ != 0; }
  static constexpr std::size_t min_part_bytes = 8192;

  /// Whether the peer may be able to `pull` from this process.
  [[nodiscard]] virtual bool allows_remote_read() const { return false; }
  /// Copies from the peer's memory. False if it cannot, or if the peer had recalled the offer by
  /// the end of the copy.
  virtual bool remote_read(std::uint64_t /*rts_id*/, Address /*from*/,
                           std::span<std::byte> /*into*/) {
    return false;
  }
  /// Makes the peer distrust what it pulls from now on, for all offers up to this one.
  virtual void revoke(std::uint64_t /*rts_id*/) {}

  /// Null unless the link is in shared memory.
  [[nodiscard]] virtual ReportRings* notes() { return nullptr; }

  /// Wakes the loop once when the link is ready, or returns false if it is ready now. With neither
  /// condition, holds nothing on the loop.
  [[nodiscard]] virtual bool await(bool readable, bool writable) = 0;
  /// Whether the peer can still get all that was written if this process ends now.
  [[nodiscard]] virtual bool delivered() const { return true; }
  [[nodiscard]] virtual os::TcpHealth health() const { return os::TcpHealth::good; }

 protected:
  std::size_t part_bytes_ = 0;
};

/// With no `tls`, its bytes travel in the clear.
std::unique_ptr<Link> make_tcp_link(core::Reactor& reactor, os::UniqueFd socket,
                                    std::unique_ptr<os::Tls> tls, core::Reactor::Callback wake);
/// `socket` is a local one to the same peer. The two ends must differ in `lower`.
std::unique_ptr<Link> make_shm_link(core::Reactor& reactor, os::UniqueFd socket,
                                    os::SharedMemory memory, bool lower,
                                    core::Reactor::Callback wake);
/// A link from a rank to itself.
std::unique_ptr<Link> make_self_link();

}  // namespace tutti::host
