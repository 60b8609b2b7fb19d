#include "os/blocking_pool.hpp"

#include <utility>

#include "core/util/text.hpp"
#include "os/thread.hpp"

namespace tutti::os {

// A task may block for ever, so it must not take the spare thread.
core::MaybeError BlockingPool::make_room() {
  return queued_.size() + (spare_ ? 1 : 0) >= idle_ ? start_thread() : core::MaybeError();
}

void BlockingPool::enqueue(Task task) {
  queued_.push_back(std::move(task));
  changed_.notify_one();
}

void BlockingPool::run(const char* name, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  make_room();
  enqueue({name, std::move(task), core::Clock::now()});
}

core::MaybeError BlockingPool::try_run(const char* name, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (core::MaybeError fault = make_room()) return fault;
  enqueue({name, std::move(task), core::Clock::now()});
  return {};
}

void BlockingPool::run_untimed(const char* name, std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  make_room();
  enqueue({name, std::move(task), core::never});
}

core::MaybeError BlockingPool::keep_spare() {
  const std::scoped_lock lock(mutex_);
  spare_ = true;
  return idle_ == 0 && running_.empty() ? start_thread() : core::MaybeError();
}

void BlockingPool::dismiss() {
  const std::scoped_lock lock(mutex_);
  spare_ = false;
  changed_.notify_all();
}

bool BlockingPool::busy() const {
  const std::scoped_lock lock(mutex_);
  return !queued_.empty() || !running_.empty();
}

std::string BlockingPool::running_since(core::TimePoint time) const {
  const std::scoped_lock lock(mutex_);
  std::string names;
  for (const Task& task : running_) {
    if (task.since <= time) names += core::format("{}{}", names.empty() ? "" : ", ", task.name);
  }
  return names;
}

core::MaybeError BlockingPool::start_thread() {
  try {
    const Thread abandoned("tutti-helper", [self = shared_from_this()] { self->serve(); });
  } catch (const Error& error) {
    return core::cause_of(error);
  }
  ++idle_;
  return {};
}

void BlockingPool::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return !queued_.empty() || !spare_ || idle_ > 1; });
    --idle_;
    if (queued_.empty()) return;
    const auto task = queued_.begin();
    running_.splice(running_.end(), queued_, task);
    auto function = std::move(task->function);
    lock.unlock();
    function();
    function = nullptr;
    lock.lock();
    running_.erase(task);
    ++idle_;
  }
}

}  // namespace tutti::os
