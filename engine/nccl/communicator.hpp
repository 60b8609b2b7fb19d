#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "nccl/driver.hpp"

namespace tutti::nccl {

/// One group's NCCL communicator. Its calls may block, and need a Scope.
///
/// A non-blocking communicator can be aborted while it connects, but starts a thread for every
/// launch. So one is made first, and then split into a blocking copy that carries the traffic.
class Communicator {
 public:
  Communicator(Driver& driver, bool blocking) : driver_(driver), blocking_(blocking) {}

  [[nodiscard]] bool blocking() const noexcept { return blocking_; }
  /// Makes calls that wait for a non-blocking communicator give up. Safe from any thread.
  void interrupt() noexcept { interrupted_ = true; }

  Status connect(const UniqueId& id, int rank, int size);
  /// Returns once the steps are on the stream.
  Status launch(std::span<const Step> steps, StreamHandle stream);
  /// May run beside `launch`. Pending means that it cannot tell now.
  Status health();
  /// Stops running kernels and frees a blocked `launch`, where NCCL can do so beside one.
  void revoke();

  // No other call may be running for these, though the two may run beside each other.
  void dispose(bool healthy);
  void dispose_of_parent(bool healthy);

 private:
  Status settle(Comm comm, Status status, bool spin);
  void dispose(Comm comm, bool healthy);

  Driver& driver_;
  bool blocking_;
  std::atomic<bool> interrupted_ = false;
  bool connected_ = false;
  /// Polling a non-blocking communicator changes it, so one thread at a time may.
  std::mutex polling_;
  /// Kept to the end: destroying it waits for the whole GPU, and so for other groups' kernels.
  Comm parent_ = nullptr;
  Comm comm_ = nullptr;
};

}  // namespace tutti::nccl
