#pragma once

#include <thread>

#include "core/lock.hpp"
#include "executor/yield_policy.hpp"

namespace tutti::executor {

/// How one thread spins while it waits for other ranks.
class SpinPolicy {
 public:
  /// How long ranks that share a core work before they yield it, so that what one writes is read
  /// from the cache.
  static constexpr core::Duration time_slice = std::chrono::microseconds(100);

  /// How long to spin for a peer after the last news, before sleeping.
  [[nodiscard]] core::Duration limit(const core::Runtime& runtime, core::TimePoint now) const {
    using namespace std::chrono_literals;
    // Under a quota, spinning spends time that the peer needs, and yielding gives none of it back.
    if (!runtime.shares_core) return runtime.over_quota ? 20us : 100us;
    if (!yield_policy_.should_yield(now)) return 0us;
    return runtime.over_quota ? 100us : 2ms;
  }

  /// Yields the core if a peer may be waiting for it, and then updates `now`.
  void yield(const core::Runtime& runtime, core::Lock& lock, core::TimePoint& now) {
    if (!runtime.shares_core || !yield_policy_.should_yield(now)) return;
    core::TimePoint before;
    core::TimePoint after;
    {
      const core::Unlocked unlocked(lock);
      before = core::Clock::now();
      std::this_thread::yield();
      after = core::Clock::now();
    }
    last_yield_ = now = after;
    yield_policy_.note_yield(before, after);
  }
  [[nodiscard]] bool has_used_its_slice(core::TimePoint now) const noexcept {
    return now - last_yield_ > time_slice;
  }
  void begin_slice(core::TimePoint now) noexcept { last_yield_ = now; }

 private:
  YieldPolicy yield_policy_;
  core::TimePoint last_yield_;
};

}  // namespace tutti::executor
