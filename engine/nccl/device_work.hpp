#pragma once

#include <vector>

#include "core/work_state.hpp"
#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

class DeviceBackend;

/// The events stay with the pooled work, and so are pooled with it.
struct DeviceWork : core::BackendData {
  enum class Stage : std::uint8_t { preparing, queued, launching, launched, retired };

  [[nodiscard]] Event last_event() const noexcept {
    return borrowed_event != nullptr ? borrowed_event : done;
  }

  Event ready = nullptr;  ///< What the `after` stream held at the call.
  Event done = nullptr;

  Stage stage = Stage::retired;
  DeviceBackend* backend = nullptr;
  /// Itself, until it is retired: a work that has given up waiting is still on the GPU.
  core::WorkRef hold;
  std::vector<NcclOp> ops;
  StreamHandle stream = nullptr;
  std::size_t queries = 0;
  std::uint64_t fired = 0;        ///< For a wait: `StreamWaits::fired` once its event had, or 0.
  std::uint64_t checked_by = 0;   ///< As `SignatureChecker::added`, just after it.
  bool is_registered = false;     ///< Some of its memory is, with a communicator of several ranks.
  bool launch_unsettled = false;  ///< A non-blocking launch was interrupted.
  std::uint64_t capture = 0;      ///< The id of the capture that it goes into.
  Executable executable = nullptr;  ///< A replay's.
  /// An event of another's to query in place of `done`: a companion's replay's, or a caller's.
  Event borrowed_event = nullptr;
  /// The works that must succeed before it does: a replay's companions, or what a stream held.
  std::vector<core::WorkRef> prerequisites;
  core::WorkRef replay;  ///< A companion's, which owns its event.
  /// The work before it, if that is still running on another stream.
  core::WorkRef previous;
  /// `ordered_before` works that wait for the launch. Their stream is their `on`.
  core::List<core::WorkState, core::InBackend> stream_waiters;
  /// The callers' streams whose later contents depend on the result.
  std::vector<StreamHandle> dependent_streams;
};

inline DeviceWork& device_work(const core::WorkState& work) {
  return core::backend_data<DeviceWork>(const_cast<core::WorkState&>(work));
}

/// The caller's stream whose contents a work depends on.
inline StreamHandle source_stream(const core::WorkState& work) {
  return work.on ? work.on.handle() : work.after.handle();
}

/// cudaStreamPerThread, which names another stream on each thread.
inline bool is_per_thread(StreamHandle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 2;
}

}  // namespace tutti::nccl
