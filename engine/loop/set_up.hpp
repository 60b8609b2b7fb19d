#pragma once

// Making groups. These need the runtime's lock, and take a procedure work to end with a group.

#include <memory>

#include "core/routine.hpp"
#include "loop/engine_state.hpp"

namespace tutti::loop {

void start_join(EngineState& engine, core::Lock& lock, core::WorkState& work,
                const JoinOptions& options, const control::Placement& place);

/// `work.group` is the parent.
void start_split(core::Lock& lock, core::WorkState& work, int color, int key,
                 const GroupOptions& options);

/// Gives a new group its communicator, waits until all its ranks have theirs, and ends `work`.
core::Routine establish(EngineState& engine, core::WorkRef work, std::shared_ptr<Job> job,
                        std::shared_ptr<core::GroupState> group);

/// A host collective of the engine's own.
core::WorkRef make_internal_call(const core::WorkState& procedure,
                                 std::shared_ptr<core::GroupState> group,
                                 const detail::Request& request);

/// Why an interrupted procedure stopped. `waiting` says for what, should the reason be its
/// deadline.
core::Cause interruption(const core::WorkState& work, const core::GroupState& group,
                         const core::WorkState* waiting);

}  // namespace tutti::loop
