#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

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
  broken,  ///< `errno` has the reason, or 0 if the peer closed the link.
};

/// Carries frames to one peer and back, in order. It never blocks, and no caller's memory is in
/// use once a call has returned.
class Link {
 public:
  virtual ~Link() = default;

  /// Call this with the same frame until it returns `done`. The payload's address may change
  /// between calls.
  virtual IoStatus write(const FrameHeader& header, const std::byte* payload) = 0;

  /// After this returns `done`, `read_payload` must return `done` before the next header is read.
  virtual IoStatus read_header(FrameHeader& header) = 0;
  /// `target` points to the start of the whole payload. If it is null, the rest is skipped.
  virtual IoStatus read_payload(std::byte* target) = 0;
  /// The current frame's payload, aligned for any element, if all of it is in the link's memory;
  /// otherwise null. It stays valid until `read_payload`.
  [[nodiscard]] virtual const std::byte* payload_in_place() const { return nullptr; }

  /// Nonzero for a link in shared memory. Each write or read then moves either nothing, or this
  /// many payload bytes, or the rest if that is less.
  [[nodiscard]] std::size_t part_bytes() const noexcept { return part_bytes_; }
  [[nodiscard]] bool is_memory() const noexcept { return part_bytes_ != 0; }
  static constexpr std::size_t min_part_bytes = 8192;

  /// Whether the peer may be able to `remote_read` from this process.
  [[nodiscard]] virtual bool allows_remote_read() const { return false; }
  /// Copies from the peer's memory. Returns false if that is not possible, or if the peer revoked
  /// the RTS before the copy finished.
  virtual bool remote_read(std::uint64_t /*rts_id*/, Address /*from*/,
                           std::span<std::byte> /*into*/) {
    return false;
  }
  /// Invalidates the peer's current and future remote reads for every RTS up to this one.
  virtual void revoke(std::uint64_t /*rts_id*/) {}

  /// Tells the peer that this end runs on processor `cpu`. Returns whether the peer last ran there
  /// too, as far as this link can know.
  virtual bool shares_cpu(int /*cpu*/) { return false; }

  /// Passes a descriptor to the peer, ahead of all later frames. Returns false if it cannot.
  virtual bool send_file(const os::UniqueFd& /*file*/) { return false; }
  /// The descriptors that have come since the last call. `await` must be called again after this.
  virtual std::vector<os::UniqueFd> take_files() { return {}; }

  /// Null unless the link is in shared memory.
  [[nodiscard]] virtual ReportRings* report_rings() { return nullptr; }

  /// Wakes the event loop once when the link is ready, or returns false if it is ready now. If both
  /// arguments are false, it cancels the wait.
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
/// `socket` is a Unix socket to the same peer. The two ends must pass opposite values of `lower`.
std::unique_ptr<Link> make_shm_link(core::Reactor& reactor, os::UniqueFd socket,
                                    os::SharedMemory memory, bool lower,
                                    core::Reactor::Callback wake);
/// A link from a rank to itself.
std::unique_ptr<Link> make_self_link();

}  // namespace tutti::host
