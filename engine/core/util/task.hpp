#pragma once

#include <coroutine>
#include <exception>
#include <type_traits>
#include <utility>

namespace tutti::core {

/// The part of a task's promise that does not depend on its type.
struct TaskFrame {
  /// Resumes the innermost awaited task. Returns false if this one has finished.
  bool resume() {  // NOLINT(misc-no-recursion): only as deep as the tasks are nested
    if (awaited != nullptr && awaited->resume()) return true;
    awaited = nullptr;
    handle.resume();
    return !handle.done();
  }

  std::coroutine_handle<> handle;
  TaskFrame* awaited = nullptr;
};

template <class Value>
struct TaskResult {
  void return_value(Value result) { value = std::move(result); }
  Value value{};
};

template <>
struct TaskResult<void> {
  void return_void() noexcept {}
};

/// A coroutine that starts suspended, and that only its owner resumes. Unlike one from `co_spawn`,
/// it keeps no executor running while it waits. One task may `co_await` another: its owner's
/// `resume` then runs the inner one until that has finished. Destroying a task cancels it.
///
/// `Frames` may supply `operator new` for the frame, and says whether an exception leaves `resume`
/// or ends the process.
template <class Frames, class Value = void>
class BasicTask {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming)
  struct promise_type : Frames, TaskFrame, TaskResult<Value> {
    BasicTask get_return_object() {
      handle = std::coroutine_handle<promise_type>::from_promise(*this);
      return BasicTask(this);
    }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void unhandled_exception() {
      if constexpr (Frames::passes_exceptions_on) throw;
      std::terminate();
    }
  };

  BasicTask() noexcept = default;
  BasicTask(BasicTask&& other) noexcept : promise_(std::exchange(other.promise_, nullptr)) {}
  BasicTask& operator=(BasicTask other) noexcept {
    std::swap(promise_, other.promise_);
    return *this;
  }
  ~BasicTask() {
    if (promise_ != nullptr) promise_->handle.destroy();
  }

  explicit operator bool() const noexcept { return promise_ != nullptr; }

  /// Runs to the next suspension. Returns false if the task has finished instead.
  bool resume() { return promise_->resume(); }

  bool await_ready() { return !resume(); }
  template <class Outer>
  void await_suspend(std::coroutine_handle<Outer> outer) noexcept {
    outer.promise().awaited = promise_;
  }
  Value await_resume() {
    if constexpr (!std::is_void_v<Value>) return std::move(promise_->value);
  }

 private:
  explicit BasicTask(promise_type* promise) noexcept : promise_(promise) {}

  promise_type* promise_ = nullptr;
};

struct OnHeap {
  static constexpr bool passes_exceptions_on = false;
};
template <class Value>
using TaskOf = BasicTask<OnHeap, Value>;
using Task = TaskOf<void>;

}  // namespace tutti::core
