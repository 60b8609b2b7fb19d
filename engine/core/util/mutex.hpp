#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace tutti::core {

/// A mutex that tells whether a thread is waiting for it. It is also inline: one await locks three
/// times, which with std::mutex costs a tenth of a small all-reduce.
class Mutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait();
  }
  void unlock() {
    held_ = false;
    if (waiters_ != 0) [[unlikely]]
      wake();
  }
  [[nodiscard]] bool contended() const noexcept {
    return waiters_.load(std::memory_order_relaxed) != 0;
  }

 private:
  [[gnu::noinline]] void wait() {
    std::unique_lock lock(sleep_mutex_);
    ++waiters_;
    freed_.wait(lock, [this] { return !held_.exchange(true); });
    --waiters_;
  }
  [[gnu::noinline]] void wake() {
    // A waiter holds `sleep_mutex_` from counting itself until it sleeps, so it cannot miss this.
    {
      const std::scoped_lock lock(sleep_mutex_);
    }
    freed_.notify_one();
  }

  std::atomic<bool> held_ = false;
  std::atomic<int> waiters_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable freed_;
};

}  // namespace tutti::core
