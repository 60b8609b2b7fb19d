#pragma once

#include "core/util/time.hpp"

namespace tutti::executor {

/// Decides whether to yield a shared core. Other ranks soon yield it back. But a thread that
/// computes keeps it for a whole time slice, and then sleeping gets it back sooner than yielding.
class YieldPolicy {
 public:
  [[nodiscard]] bool should_yield(core::TimePoint now) const noexcept {
    return now >= paused_until_;
  }

  /// One long yield proves nothing: the whole machine may have stalled.
  void note_yield(core::TimePoint before, core::TimePoint after) noexcept {
    using namespace std::chrono_literals;
    if (after - before < 1500us) return;
    if (before - last_long_ > 2ms && before - paused_until_ > 2ms) long_yields_ = 0;
    last_long_ = after;
    if (++long_yields_ >= 3) paused_until_ = after + 50ms;
  }

 private:
  int long_yields_ = 0;  ///< In close succession, not counting the time paused.
  core::TimePoint last_long_;
  core::TimePoint paused_until_;
};

}  // namespace tutti::executor
