#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "core/util/error_info.hpp"
#include "core/util/time.hpp"

namespace tutti::os {

/// Runs calls that may block for ever, each on a thread that nobody joins. Safe from any thread.
class BlockingPool : public std::enable_shared_from_this<BlockingPool> {
 public:
  /// `task` must own all that it uses. `name` says what is stuck if it does not return.
  /// If no thread can be started, it waits for the next that is free.
  void run(const char* name, std::function<void()> task);
  /// The same, but if no thread can be started, it drops the task and says why.
  [[nodiscard]] core::MaybeError try_run(const char* name, std::function<void()> task);
  /// As `run`, for a task that is expected to wait long. Its start time counts as `core::never`.
  void run_untimed(const char* name, std::function<void()> task);

  /// Keeps one idle thread, so that a task can still run once no more can be started.
  [[nodiscard]] core::MaybeError keep_spare();
  /// Lets idle threads end.
  void dismiss();

  /// Whether any task is running or waiting to.
  [[nodiscard]] bool busy() const;
  /// The names of the tasks that began before `time` and still run; empty if there are none.
  [[nodiscard]] std::string running_since(core::TimePoint time) const;

 private:
  struct Task {
    const char* name;
    std::function<void()> function;
    core::TimePoint since;
  };

  void enqueue(Task task);
  core::MaybeError start_thread();
  core::MaybeError make_room();
  void serve();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Task> queued_;
  std::list<Task> running_;
  std::size_t idle_ = 0;
  bool spare_ = false;
};

}  // namespace tutti::os
