#pragma once

// The stream of an aborted kernel keeps running, so the works behind that kernel read garbage.
// Their groups must therefore fail too. These functions need the runtime's lock.

#include "core/work_state.hpp"

namespace tutti::nccl {

class DeviceBackend;

/// Tells the device if a work that is being launched may use another group's result.
void detect_chained_groups(const DeviceBackend& backend, const core::WorkState& work);
/// Fails the groups that have a work behind one of this failed group's.
void propagate_failure(DeviceBackend& failed);
/// Fails the group of a new work that is behind a work of a failed group.
void inherit_failure(const DeviceBackend& backend, const core::WorkState& work);

}  // namespace tutti::nccl
