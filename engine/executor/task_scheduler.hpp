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
  /// Runs the task up to its first wait. `work` is pending, and the task will end it.
  void start(core::Lock& lock, core::WorkState& work, core::Task task);

  /// Await this to be resumed at the next poll, for a condition that does not wake the loop.
  std::suspend_always next_poll() noexcept {
    polling_ = true;
    return {};
  }
  /// Await this to sleep until a pending operation ends or the task's own work is interrupted. The
  /// polls in between skip the task, and any task that awaits it.
  std::suspend_always end_of(core::WorkState& operation) noexcept {
    awaited_ = &operation;
    return {};
  }
  /// The runtime's lock, for use by the running task.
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
  /// Returns false if the task has finished. Moves `position` to the next.
  bool resume(Tasks::iterator& position);

  Tasks awake_;
  Tasks asleep_;
  std::multimap<Sequence, Sequence> sleepers_;  ///< By the operation that each waits for.
  core::Lock* lock_ = nullptr;
  core::WorkState* awaited_ = nullptr;
  bool polling_ = false;
};

}  // namespace tutti::executor
