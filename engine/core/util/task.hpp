#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace tutti::core {

/// A coroutine that starts suspended, and that only its owner resumes. Unlike one from `co_spawn`,
/// it keeps no executor running while it waits. One task may `co_await` another: its owner's
/// `resume` then runs the inner one until that has finished.
///
/// `Frames` may supply `operator new` for the frame, and says whether an exception leaves `resume`
/// or ends the process.
template <class Frames>
class BasicTask {
 public:
  struct promise_type : Frames {  // NOLINT(readability-identifier-naming)
    BasicTask get_return_object() { return BasicTask(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() {
      if constexpr (Frames::passes_exceptions_on) throw;
      std::terminate();
    }

    BasicTask* awaited = nullptr;
  };

  BasicTask() noexcept = default;
  BasicTask(BasicTask&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  BasicTask& operator=(BasicTask other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~BasicTask() {
    if (handle_) handle_.destroy();
  }

  explicit operator bool() const noexcept { return static_cast<bool>(handle_); }

  /// Runs to the next suspension. Returns false if the task has finished instead.
  bool resume() {  // NOLINT(misc-no-recursion): only as deep as the tasks are nested
    BasicTask*& awaited = handle_.promise().awaited;
    if (awaited != nullptr && awaited->resume()) return true;
    awaited = nullptr;
    handle_.resume();
    return !handle_.done();
  }

  auto operator co_await() noexcept {
    struct Awaiter {
      bool await_ready() { return !inner->resume(); }
      void await_suspend(Handle outer) noexcept { outer.promise().awaited = inner; }
      void await_resume() noexcept {}
      BasicTask* inner;
    };
    return Awaiter{this};
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit BasicTask(Handle handle) noexcept : handle_(handle) {}

  Handle handle_;
};

struct OnHeap {
  static constexpr bool passes_exceptions_on = false;
};
using Task = BasicTask<OnHeap>;

}  // namespace tutti::core
