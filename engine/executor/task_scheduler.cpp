#include "executor/task_scheduler.hpp"

#include <utility>

#include "core/runtime.hpp"

namespace tutti::executor {

void TaskScheduler::start(core::Lock& lock, core::WorkState& work, core::Task task) {
  lock_ = &lock;
  work.completion_hook = this;
  auto position = awake_.emplace(work.sequence, std::move(task)).first;
  resume(position);
}

core::Activity TaskScheduler::resume_all(core::Lock& lock) {
  lock_ = &lock;
  polling_ = false;
  bool advanced = false;
  for (auto position = awake_.begin(); position != awake_.end();) {
    advanced = !resume(position) || advanced;
  }
  if (advanced) return core::Activity::advanced;
  return polling_ ? core::Activity::polling : core::Activity::idle;
}

bool TaskScheduler::resume(Tasks::iterator& position) {
  const bool goes_on = position->second.resume();
  const auto resumed = position++;
  if (!goes_on) {
    awake_.erase(resumed);
  } else if (core::WorkState* const operation = std::exchange(awaited_, nullptr)) {
    operation->completion_hook = this;
    sleepers_.emplace(operation->sequence, resumed->first);
    asleep_.insert(awake_.extract(resumed));
  }
  return goes_on;
}

void TaskScheduler::on_complete(core::WorkState& work) {
  const auto wake = [&](Sequence sequence) {
    if (auto task = asleep_.extract(sequence)) {
      awake_.insert(std::move(task));
      work.runtime->wake();
    }
  };
  wake(work.sequence);
  while (const auto sleeper = sleepers_.extract(work.sequence)) wake(sleeper.mapped());
}

void TaskScheduler::clear() {
  sleepers_.clear();
  asleep_.clear();
  awake_.clear();
}

}  // namespace tutti::executor
