#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// One group's NCCL communicator. Its calls may block, and need a ContextGuard.
///
/// A non-blocking communicator can be aborted while it connects, but starts a thread for every
/// launch. So one is made first, and then split into a blocking copy that carries the traffic.
///
/// The copy shares its parent's abort flag. Aborting the parent then stops the copy's kernels and
/// its blocked calls, and frees nothing that they use. `ncclCommRevoke` would free the connections
/// and clear the flag, so that a launch in progress, or a later one of a graph, kills the context.
class Communicator {
 public:
  /// Whether to use the blocking copy. Empty if NCCL's settings leave no way to stop a kernel.
  static std::optional<bool> choose_blocking(Driver& driver, bool wants_blocking);

  Communicator(Driver& driver, bool blocking) : driver_(driver), blocking_(blocking) {}

  [[nodiscard]] bool blocking() const noexcept { return blocking_; }
  /// Makes calls that wait for a non-blocking communicator give up. Safe from any thread.
  void interrupt() noexcept { interrupted_ = true; }
  [[nodiscard]] bool interrupted() const noexcept { return interrupted_; }

  Status connect(const UniqueId& id, int rank, int size, CommSettings settings);
  /// Returns once `ops` are on the stream. After one launch has failed, so do all later ones.
  Status launch(std::span<const NcclOp> ops, StreamHandle stream) {
    if (ops.empty()) return last_launch_;
    return submit([&](Comm comm) { return driver_.launch(comm, ops, stream); });
  }
  /// As `launch`, for the calls that `function` makes. NCCL marks a path as open before it connects
  /// it, so after an error the next kernel could use a path that is not connected.
  template <class Function>
  Status submit(const Function& function) {
    if (!last_launch_.ok()) return last_launch_;
    if (blocking_) return last_launch_ = function(comm_);
    std::unique_lock lock(polling_);
    const Status status = function(comm_);
    lock.unlock();
    return last_launch_ = wait_until_ready(comm_, status, true);
  }
  Status register_window(std::span<std::byte> memory, Registration& window) {
    return submit([&](Comm comm) { return driver_.register_window(comm, memory, window); });
  }
  void deregister_window(Registration window);
  // These two take turns with `launch`, since NCCL keeps registrations in a table with no lock.
  Status register_memory(std::span<std::byte> memory, Registration& registration);
  void deregister_memory(Registration registration);
  /// Returns NCCL's asynchronous error, or pending if it cannot ask now. May run during `launch`.
  Status health();
  /// Stops running kernels, and unblocks `launch` or `dispose`. A no-op if non-blocking.
  void stop();
  /// No other call may be running, except `interrupt` and `stop`.
  void dispose(bool healthy);

 private:
  Status wait_until_ready(Comm comm, Status status, bool spin);
  [[nodiscard]] bool finalize(Comm comm);
  void release(Comm comm, bool finalized);

  Driver& driver_;
  bool blocking_;
  std::atomic<bool> interrupted_ = false;
  bool connected_ = false;
  Status last_launch_;
  /// Polling a non-blocking communicator changes it, so one thread at a time may.
  std::mutex polling_;
  std::mutex releasing_;  ///< For `parent_`, and for what the two communicators share.
  Comm parent_ = nullptr;
  Comm comm_ = nullptr;
};

}  // namespace tutti::nccl
