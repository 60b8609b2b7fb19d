#pragma once

#include <vector>

#include "core/work_state.hpp"
#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

class DeviceBackend;

/// The device backend's data for a work. Its events are reused when the pooled work is.
struct DeviceWork : core::BackendData {
  enum class Stage : std::uint8_t { preparing, queued, launching, launched, retired };

  [[nodiscard]] Event last_event() const noexcept {
    return borrowed_event != nullptr ? borrowed_event : done;
  }

  Event ready = nullptr;  ///< Recorded on the `after` stream at the call.
  Event done = nullptr;
  std::uint64_t history_key = 0;  ///< For the WakePlanner.

  Stage stage = Stage::retired;
  DeviceBackend* backend = nullptr;
  /// Keeps the work alive until it is retired, since a failed work may still be on the GPU.
  core::WorkRef hold;
  std::vector<NcclOp> ops;
  StreamHandle stream = nullptr;
  std::size_t queries = 0;
  /// For a wait: `StreamWaits::fired` just after its own event fired, or 0 until then.
  std::uint64_t fired = 0;
  /// It may succeed once `SignatureChecker::passed` has reached this.
  std::uint64_t checks_required = 0;
  bool is_registered = false;       ///< It uses registered memory, in a group of several ranks.
  bool is_plain = false;            ///< NCCL takes its `ops` as they are.
  bool was_connected = false;       ///< Its paths were known to be connected at the call.
  bool launch_unsettled = false;    ///< A non-blocking launch was interrupted.
  std::uint64_t capture = 0;        ///< The id of the capture that it goes into.
  Executable executable = nullptr;  ///< For a replay: the graph to launch.
  /// Queried in place of `done`: for a companion its replay's event, for a wait the caller's.
  Event borrowed_event = nullptr;
  /// The works that must succeed first: a replay's companions, or those ahead of a stream wait.
  std::vector<core::WorkRef> prerequisites;
  core::WorkRef replay;  ///< For a companion: the replay that owns `borrowed_event`.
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
