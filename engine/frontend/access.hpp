#pragma once

#include <memory>
#include <utility>

#include "control/launch/launch_config.hpp"
#include "core/group_state.hpp"
#include "core/lock.hpp"
#include "nccl/driver/driver.hpp"
#include "tutti/engine.hpp"

namespace tutti::lifecycle {
class EngineState;
}

namespace tutti::detail {

struct Access {
  template <class Handle, class... State>
  static Handle make(State... state) noexcept {
    return Handle(std::move(state)...);
  }

  /// Makes an engine that uses `driver`, which may be a fake. With no executor it has its own
  /// thread.
  static Engine make_engine(const net::any_io_executor& executor, const EngineOptions& options,
                            std::shared_ptr<nccl::Driver> driver);
  static lifecycle::EngineState& state_of(const Engine& engine);
  /// Null if the engine has been moved from, or belongs to the parent of this forked process.
  static lifecycle::EngineState* usable_state(const Engine& engine);
  /// A join whose LaunchConfig, or the error from looking for one, is known already.
  static BasicWork<Group> join(const Engine& engine, const JoinOptions& options,
                               std::variant<control::LaunchConfig, core::ErrorInfo> found,
                               CallSite where);
};

inline bool usable(const std::shared_ptr<core::GroupState>& group) {
  return group && !group->runtime().is_forked_child();
}

template <class Handle = Work>
Handle closed() {
  return Access::make<Handle>(closed_work());
}

inline WorkRef make_work(const std::shared_ptr<core::GroupState>& group, core::WorkKind work_kind,
                         std::string_view name, CallSite where) {
  WorkRef work = group->runtime().make_work(work_kind, name, where);
  work->group = group;
  return work;
}

/// Fails the group, since its other ranks may have made the call, and returns a work that says why.
[[gnu::cold]] WorkRef out_of_memory(const std::shared_ptr<core::GroupState>& group,
                                    std::string_view name, CallSite where);

template <class Handle = Work>
Handle submit(WorkRef work) {
  {
    core::Lock lock(*work->runtime);
    work->group->submit(lock, *work);
  }
  return Access::make<Handle>(std::move(work));
}

}  // namespace tutti::detail
