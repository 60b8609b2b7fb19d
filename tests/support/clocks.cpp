#include "support/clocks.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

namespace test {
namespace {

using tutti::core::Clock;
using tutti::core::Duration;
using tutti::core::TimePoint;

// Reading a clock takes no lock, which would hide races from TSan and could be held at a fork.
constexpr auto relaxed = std::memory_order_relaxed;

/// Engine time as a function of real time, from one change of speed to the next.
struct Scale {
  [[nodiscard]] TimePoint at(TimePoint real) const {
    return engine_start + ((real - real_start) / factor);
  }

  TimePoint real_start;
  TimePoint engine_start;
  int factor = 1;
  const Scale* previous = nullptr;  ///< Never freed, since a thread may still be reading it.
};

constexpr Scale unscaled;
std::atomic<const Scale*> scale = &unscaled;
std::atomic<Duration::rep> latest_ticks = 0;
std::atomic<Duration::rep> manual_ticks = 0;
std::mutex changing;
int slow_clocks = 0;

// A thread that still has the previous scale may be ahead, so the latest reading is a lower bound.
TimePoint scaled_now() noexcept {
  const Duration::rep ticks = scale.load()->at(Clock::real_now()).time_since_epoch().count();
  Duration::rep latest = latest_ticks.load(relaxed);
  while (latest < ticks && !latest_ticks.compare_exchange_weak(latest, ticks, relaxed)) {
  }
  return TimePoint(Duration(std::max(latest, ticks)));
}

void set_factor(int factor) {
  scale = new Scale{Clock::real_now(), scaled_now(), factor, scale.load()};
}

TimePoint manual_now() noexcept { return TimePoint(Duration(manual_ticks.load(relaxed))); }

}  // namespace

// The source stays for good, since engine time falls behind real time.
SlowClock::SlowClock(int factor) {
  const std::scoped_lock lock(changing);
  Clock::source = scaled_now;
  if (slow_clocks++ == 0) set_factor(factor);
}

void SlowClock::resume() {
  const std::scoped_lock lock(changing);
  if (std::exchange(is_active_, false) && --slow_clocks == 0) set_factor(1);
}

ManualClock::ManualClock() {
  manual_ticks = Clock::now().time_since_epoch().count();
  Clock::source = manual_now;
}

ManualClock::~ManualClock() { Clock::source = previous_; }

TimePoint ManualClock::advance(Duration length) {
  manual_ticks += length.count();
  return manual_now();
}

}  // namespace test
