#pragma once

#include <memory>

#include "nccl/device.hpp"
#include "nccl/device_validation.hpp"
#include "nccl/nccl_ops.hpp"

namespace tutti::nccl {

/// Takes a group's works from the call to the launch. A work is checked on its caller's thread, and
/// launched by whichever thread the LaunchQueue gives the turn. Needs the runtime's lock.
class DeviceLauncher {
 public:
  explicit DeviceLauncher(DeviceBackend& backend);

  void start(core::Lock& lock, core::WorkState& work);
  /// Launches a work that has been given the launch queue's turn.
  void launch(core::Lock& lock, core::WorkState& work);
  /// Ends `stream_waiter` once its `on` stream has been made to wait for `work`.
  void order_before(core::Lock& lock, core::WorkState& work, core::WorkState& stream_waiter);
  /// As `Backend::let_go`.
  void let_go(core::Lock& lock, const core::WorkState& work);
  /// Exchanges the signatures of the group's calls with its other ranks.
  void check_calls();

 private:
  void init_work(core::WorkState& work);
  /// Whether its paths are known to be connected, so that its launch will not wait for a peer.
  [[nodiscard]] bool is_connected(const core::WorkState& work) const;
  /// Makes the checks that need CUDA. With `launched`, it issues the work too, so that the lock is
  /// let go only once.
  core::MaybeError validate_and_launch(core::Lock& lock, core::WorkState& work, Status* launched);
  void wait_in_queue(core::Lock& lock, core::WorkState& work);
  void reject(core::WorkState& work, const core::MaybeError& fault);
  void begin_launch(core::WorkState& work, StreamHandle stream);
  Status issue(core::WorkState& work);
  void end_launch(core::Lock& lock, core::WorkState& work, const Status& status);
  void note_launched(core::WorkState& work);
  void attach_stream_waiter(core::Lock& lock, core::WorkState& work,
                            core::WorkState& stream_waiter);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  ConnectedPathCache connected_paths_;
  CheckedBuffers checked_;  ///< Needs no lock: a group takes one call at a time.
};

}  // namespace tutti::nccl
