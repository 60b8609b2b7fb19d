#pragma once

#include <memory>

#include "core/util/reactor.hpp"
#include "os/thread.hpp"

namespace tutti::executor {

/// An `io_context` with a thread that runs it. Its reactor is an AsioReactor.
class LoopThread {
 public:
  explicit LoopThread(const char* name);
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  /// Runs what has been posted and stops. A thread that is stuck in a handler is abandoned. While a
  /// `hold` is locked, the thread keeps running and is not waited for.
  ~LoopThread();

  [[nodiscard]] const std::shared_ptr<core::Reactor>& reactor() const noexcept { return reactor_; }
  /// The thread keeps running for as long as anyone has locked this pointer.
  [[nodiscard]] std::weak_ptr<void> hold() const noexcept { return running_; }

 private:
  std::shared_ptr<core::Reactor> reactor_;
  std::shared_ptr<void> running_;
  os::Thread thread_;
};

}  // namespace tutti::executor
