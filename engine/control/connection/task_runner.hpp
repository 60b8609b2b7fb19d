#pragma once

#include <functional>
#include <memory>

#include "core/util/reactor.hpp"
#include "core/util/task.hpp"

namespace tutti::control {

/// Runs one task on a reactor, and resumes it whenever something that it may be waiting for has
/// happened. Destroying the runner cancels the task. For one thread.
///
/// A task may cancel or destroy its own runner, and then runs on until it next waits.
class TaskRunner {
 public:
  explicit TaskRunner(core::Reactor& reactor)
      : reactor_(reactor), timer_(reactor.make_timer([this] { resume(); })) {}
  TaskRunner(const TaskRunner&) = delete;
  TaskRunner& operator=(const TaskRunner&) = delete;

  [[nodiscard]] core::Reactor& reactor() const noexcept { return reactor_; }

  /// Cancels any earlier task. The new one does not run inside this call.
  void start(core::Task task);
  void cancel();

  /// Lets the task check what it waits for, inside this call.
  void resume() const { resume(state_); }
  /// A function that resumes the present task, and that may outlive it.
  [[nodiscard]] std::function<void()> waker() const {
    return [state = std::weak_ptr(state_)] { resume(state.lock()); };
  }

  /// For the task. Waits until `condition` holds, and returns false if the deadline comes first.
  /// Whatever makes the condition true must call `resume`.
  core::TaskOf<bool> wait(std::function<bool()> condition, core::TimePoint deadline = core::never);
  core::Task sleep(core::Duration length);

 private:
  struct State {
    core::Task task;
    bool is_running = false;
  };

  static void resume(std::shared_ptr<State> state);

  core::Reactor& reactor_;
  std::unique_ptr<core::Timer> timer_;
  std::shared_ptr<State> state_;
};

}  // namespace tutti::control
