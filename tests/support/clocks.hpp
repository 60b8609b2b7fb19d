#pragma once

// Replacements for the engine's clock. Each applies to the whole process.

#include "core/util/time.hpp"

namespace test {

/// While one exists, engine time passes `factor` times more slowly than real time. The engine's
/// short limits, such as the 100 ms that ranks have to answer a question, then hold on a loaded
/// machine too. Each rank of a process may have one, if their factors are equal.
class SlowClock {
 public:
  explicit SlowClock(int factor = 10);
  SlowClock(const SlowClock&) = delete;
  SlowClock& operator=(const SlowClock&) = delete;
  ~SlowClock() { resume(); }

  /// Ends the slowdown early. Time goes on from where it is.
  void resume();

 private:
  bool is_active_ = true;
};

/// While it exists, engine time only moves by `advance`. For code without timers and threads.
class ManualClock {
 public:
  ManualClock();
  ManualClock(const ManualClock&) = delete;
  ManualClock& operator=(const ManualClock&) = delete;
  ~ManualClock();

  /// Returns the new time.
  static tutti::core::TimePoint advance(tutti::core::Duration length);

 private:
  tutti::core::TimePoint (*previous_)() noexcept = tutti::core::Clock::source;
};

}  // namespace test
