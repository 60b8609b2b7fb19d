#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "core/util/time.hpp"

namespace tutti::core {

/// The delay before a rank aborts its kernels. It lasts until no other rank could mistake their
/// garbage output for a result. Safe from any thread.
class Fence {
 public:
  explicit Fence(Duration longest) : end_(began_ + longest) {}

  void shorten(TimePoint end) {
    const std::scoped_lock lock(mutex_);
    end_ = std::min(end_, end);
    shortened_.notify_all();
  }
  void wait() {
    std::unique_lock lock(mutex_);
    while (Clock::now() < end_) shortened_.wait_until(lock, TimePoint(end_));
  }
  [[nodiscard]] bool spans(TimePoint time) const {
    const std::scoped_lock lock(mutex_);
    return began_ <= time && time < end_;
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable shortened_;
  TimePoint began_ = Clock::now();
  TimePoint end_;
};

}  // namespace tutti::core
