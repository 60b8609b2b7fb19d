#pragma once

#include <functional>
#include <memory>

#include "core/reactor.hpp"
#include "os/thread.hpp"

namespace tutti::loop {

/// An `io_context` with a thread that runs it. Its reactor is an AsioReactor.
class LoopThread {
 public:
  explicit LoopThread(const char* name);
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  /// Runs what has been posted and stops. A thread that is stuck in a handler is abandoned.
  ~LoopThread();

  [[nodiscard]] const std::shared_ptr<core::Reactor>& reactor() const noexcept { return reactor_; }

 private:
  std::shared_ptr<core::Reactor> reactor_;
  std::function<void()> stop_;
  os::Thread thread_;
};

}  // namespace tutti::loop
