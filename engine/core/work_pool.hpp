#pragma once

#include <atomic>
#include <mutex>

#include "core/work_state.hpp"

namespace tutti::core {

/// Keeps unused WorkStates, so that starting a work seldom allocates. Safe from any thread, with or
/// without the runtime's lock.
class WorkPool {
 public:
  ~WorkPool() {
    delete spare_.load();
    while (const WorkState* work = free_.pop()) delete work;
  }

  /// Returns a blank state, and allocates one if the pool is empty.
  WorkState& take() {
    WorkState* work = spare_.exchange(nullptr, std::memory_order_acquire);
    if (work == nullptr) {
      const std::scoped_lock lock(mutex_);
      work = free_.back();
      if (work != nullptr) free_.remove(*work);
    }
    if (work == nullptr) work = new WorkState;
    return *work;
  }

  /// Resets a state that has no references left, and keeps it.
  void recycle(WorkState& work) noexcept {
    work.reset();
    if (WorkState* const older = spare_.exchange(&work, std::memory_order_acq_rel)) {
      const std::scoped_lock lock(mutex_);
      free_.push(*older);
    }
  }

 private:
  std::atomic<WorkState*> spare_ = nullptr;  ///< The last one used: it is still in the cache.
  std::mutex mutex_;                         ///< Guards `free_`.
  List<WorkState, InRuntime> free_;
};

}  // namespace tutti::core
