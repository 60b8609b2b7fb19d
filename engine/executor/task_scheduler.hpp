#pragma once

#include <coroutine>
#include <cstdint>
#include <map>

#include "core/backend.hpp"
#include "core/util/task.hpp"
#include "core/work_state.hpp"

namespace tutti::executor {

/// A task awaits this to sleep until anything wakes the loop.
inline std::suspend_always next_event() noexcept { return {}; }

/// The joins, splits, recoveries and shutdowns in progress. Each is a task that checks what it
/// waits for whenever the loop wakes, and never lets go of the runtime's lock.
class TaskScheduler final : public core::Pollable, core::CompletionHook {
 public:
  /// Runs the task up to its first wait. `work` is the one that it ends, and is pending.
  void start(core::Lock& lock, core::WorkState& work, core::Task task);

  /// Await this for what only looking again can tell.
  std::suspend_always next_poll() noexcept {
    polling_ = true;
    return {};
  }
  /// Await this until a pending operation ends or the lifecycle work is interrupted. It costs the
  /// polls between nothing. A task that runs this one inside itself sleeps as long.
  std::suspend_always end_of(core::WorkState& operation) noexcept {
    awaited_ = &operation;
    return {};
  }
  /// For the task that is running.
  [[nodiscard]] core::Lock& lock() const noexcept { return *lock_; }

  core::Activity poll(core::Lock& lock) override {
    return awake_.empty() ? core::Activity::idle : resume_all(lock);
  }
  void prepare_to_sleep() override {}

  void clear();

 private:
  using Sequence = std::uint64_t;
  using Tasks = std::map<Sequence, core::Task>;

  void on_complete(core::WorkState& work) override;
  core::Activity resume_all(core::Lock& lock);
  /// Says whether the task goes on, and moves `position` to the next.
  bool resume(Tasks::iterator& position);

  Tasks awake_;
  Tasks asleep_;
  std::multimap<Sequence, Sequence> sleepers_;  ///< By the operation that each waits for.
  core::Lock* lock_ = nullptr;
  core::WorkState* awaited_ = nullptr;
  bool polling_ = false;
};

}  // namespace tutti::executor
