#pragma once

// These make groups. Each takes a lifecycle work, and ends it with the new group. They need the
// runtime's lock.

#include <memory>
#include <span>

#include "core/util/task.hpp"
#include "lifecycle/engine_state.hpp"

namespace tutti::lifecycle {

void start_join(EngineState& engine, core::Lock& lock, core::WorkState& work,
                const JoinOptions& options, const control::LaunchConfig& config);

// For these two, `work.group` is the parent.
void start_split(core::Lock& lock, core::WorkState& work, int color, int key,
                 const GroupOptions& options);
void start_subgroup(core::Lock& lock, core::WorkState& work, std::span<const std::size_t> ranks,
                    const GroupOptions& options);

/// `work.group` is the old group.
void start_recover(core::Lock& lock, core::WorkState& work, const RecoverOptions& options);

/// The rest of a replacement's join. The new group takes its settings from `pattern`.
core::Task await_admission(EngineState& engine, core::WorkRef work, std::shared_ptr<job::Job> job,
                           core::GroupInfo pattern);

/// One rank's steps in making a group. Each ends early once the group has failed.
class GroupInit {
 public:
  GroupInit(EngineState& engine, core::WorkState& work, std::shared_ptr<core::GroupState> group)
      : engine_(engine), work_(work), group_(std::move(group)) {}

  /// Returns false if the group has failed. An interrupted lifecycle work fails it here.
  bool ok();
  /// Gives the group its communicator, if it needs one.
  core::Task connect_device();
  core::Task collective(const detail::Request* request, Op op = Op::sum);

 private:
  EngineState& engine_;
  core::WorkState& work_;
  std::shared_ptr<core::GroupState> group_;
  core::WorkRef current_;
};

/// Gives a new group its communicator, waits until all its ranks have theirs, and ends `work`.
core::Task establish(EngineState& engine, core::WorkRef work, std::shared_ptr<job::Job> job,
                     std::shared_ptr<core::GroupState> group);

/// What the program's handles of a new group share. Its works share it too, so the group is unused
/// on this rank once the last copy is gone.
std::shared_ptr<core::GroupState> make_handle(EngineState& engine,
                                              std::shared_ptr<core::GroupState> group);

/// Makes the work for a host collective that the engine itself runs.
core::WorkRef make_internal_call(const core::WorkState& lifecycle_work,
                                 std::shared_ptr<core::GroupState> group,
                                 const detail::Request& request, Op op = Op::sum);

/// Why an interrupted lifecycle work stopped. After a timeout, `waiting` tells what it waited for.
core::ErrorInfo interruption(const core::WorkState& work, const core::GroupState& group,
                             const core::WorkState* waiting);

}  // namespace tutti::lifecycle
