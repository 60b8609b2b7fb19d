#pragma once

#include <functional>
#include <future>
#include <thread>

#include "core/util/time.hpp"

namespace tutti::os {

/// A thread that leaves the process's signals to others, and that can be abandoned.
/// Its function must own all that it uses.
class Thread {
 public:
  Thread() noexcept = default;
  /// Throws an Error if no thread can be started.
  Thread(const char* name, std::function<void()> function);
  Thread(Thread&&) noexcept = default;
  Thread& operator=(Thread&& other) noexcept;
  ~Thread() { abandon(); }

  /// Joins the thread if it ends within `limit`, and abandons it otherwise.
  void join_within(core::Duration limit) noexcept;

 private:
  void abandon() noexcept;

  std::thread thread_;
  std::future<void> ended_;
};

}  // namespace tutti::os
