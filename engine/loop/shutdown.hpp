#pragma once

#include <memory>

#include "core/group_state.hpp"

namespace tutti::loop {

/// Shuts down `work.group`, or if that is null the whole engine, within `work.timeout`, and ends
/// the work with a ShutdownReport. Needs the runtime's lock.
void start_shutdown(core::Lock& lock, core::WorkState& work);

}  // namespace tutti::loop
