#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "nccl/driver.hpp"

namespace tutti::nccl {

/// One group's NCCL communicator. Its calls may block, and need a Scope.
///
/// A non-blocking communicator can be aborted while it connects, but starts a thread for every
/// launch. So one is made first, and then split into a blocking copy that carries the traffic.
///
/// Only `ncclCommRevoke` stops a blocking communicator without freeing it under a blocked caller.
/// Where NCCL lacks that, the copy shares its parent's abort flag, and aborting the parent does it.
class Communicator {
 public:
  /// How its kernels are stopped.
  enum class Mode : std::uint8_t { nonblocking, revocable, sharing };

  /// What NCCL's settings leave of the engine's wish; nothing if no mode would work.
  static std::optional<Mode> choose_mode(Driver& driver, bool wants_blocking);

  Communicator(Driver& driver, Mode mode)
      : driver_(driver), blocking_(mode != Mode::nonblocking), shares_(mode == Mode::sharing) {}

  [[nodiscard]] bool blocking() const noexcept { return blocking_; }
  /// Makes calls that wait for a non-blocking communicator give up. Safe from any thread.
  void interrupt() noexcept { interrupted_ = true; }

  Status connect(const UniqueId& id, int rank, int size, CommSettings settings);
  /// Returns once the steps are on the stream.
  Status launch(std::span<const Step> steps, StreamHandle stream);
  // These two take turns with `launch`, since NCCL keeps registrations in a table with no lock.
  Status register_memory(std::span<std::byte> memory, Registration& registration);
  void deregister_memory(Registration registration);
  /// May run beside `launch`. Pending means that it cannot tell now.
  Status health();
  /// Stops running kernels and frees a blocked `launch`. Does nothing if non-blocking.
  void revoke();
  /// NCCL then no longer waits for the communicator's graphs before it frees it.
  [[nodiscard]] bool revoked() const noexcept { return revoked_; }

  // No other call may be running for these, though the two may run beside each other.
  void dispose(bool healthy);
  void dispose_of_parent(bool healthy);

 private:
  Status settle(Comm comm, Status status, bool spin);
  void dispose(Comm comm, bool healthy);

  Driver& driver_;
  bool blocking_;
  bool shares_;
  std::atomic<bool> interrupted_ = false;
  bool connected_ = false;
  bool revoked_ = false;
  /// Polling a non-blocking communicator changes it, so one thread at a time may.
  std::mutex polling_;
  /// Kept to the end: destroying it waits for the whole GPU, and so for other groups' kernels.
  Comm parent_ = nullptr;
  Comm comm_ = nullptr;
};

}  // namespace tutti::nccl
