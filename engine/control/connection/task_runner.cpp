#include "control/connection/task_runner.hpp"

#include <utility>

namespace tutti::control {

void TaskRunner::start(core::Task task) {
  state_ = std::make_shared<State>(State{std::move(task)});
  timer_->post();
}

void TaskRunner::cancel() {
  state_.reset();
  timer_->cancel();
}

// The reference held here keeps the frame alive if the task destroys its runner.
void TaskRunner::resume(std::shared_ptr<State> state) {
  if (!state || !state->task || std::exchange(state->is_running, true)) return;
  if (!state->task.resume()) state->task = {};
  state->is_running = false;
}

core::TaskOf<bool> TaskRunner::wait(std::function<bool()> condition, core::TimePoint deadline) {
  if (deadline != core::never) timer_->set(deadline);
  while (!condition() && core::Clock::now() < deadline) co_await std::suspend_always();
  if (deadline != core::never) timer_->cancel();
  co_return condition();
}

core::Task TaskRunner::sleep(core::Duration length) {
  co_await wait([] { return false; }, core::Clock::now() + length);
}

}  // namespace tutti::control
