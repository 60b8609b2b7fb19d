#pragma once

#include <memory>

#include "core/reactor.hpp"
#include "core/routine.hpp"
#include "loop/courtesy.hpp"
#include "loop/sources.hpp"
#include "loop/watchdog.hpp"

namespace tutti::loop {

/// Polls on the engine's executor, in short turns: a bounded spin, then sleeps that grow with the
/// wait, and nothing when nothing is pending.
class Progress {
 public:
  Progress(core::Runtime& runtime, Sources& sources, Watchdog& watchdog)
      : runtime_(runtime), sources_(sources), watchdog_(watchdog) {}

  // All but `turn` need the runtime's lock.

  /// One alarm must call `turn`, and the other `end_nap`.
  void attach(std::unique_ptr<core::Alarm> turn, std::unique_ptr<core::Alarm> nap);
  void detach();
  void wake();
  void end_nap();
  /// Since when the executor has owed a turn, or `never`.
  [[nodiscard]] core::TimePoint owed_since() const noexcept { return owed_since_; }

  /// Takes the lock itself, and may run handlers.
  void turn();

 private:
  core::Routine run();
  std::suspend_always sleep_until(core::TimePoint time);
  std::suspend_always next_turn();
  void give_way();
  core::Activity poll();
  [[nodiscard]] core::Duration spin_for(core::Activity activity) const;
  /// Says whether it holds the lock again.
  bool run_handlers(core::Lock& lock);

  core::Runtime& runtime_;
  Sources& sources_;
  Watchdog& watchdog_;
  std::unique_ptr<core::Alarm> turn_;
  std::unique_ptr<core::Alarm> nap_;
  core::Lock* lock_ = nullptr;  ///< While the routine runs.
  bool posted_ = false;
  bool napping_ = false;
  bool woken_ = false;
  bool detached_ = false;
  core::TimePoint now_;  ///< As last read.
  core::TimePoint turn_ends_;
  core::TimePoint gave_way_;
  Courtesy courtesy_;
  core::TimePoint owed_since_ = core::never;
  core::Routine routine_ = run();
};

}  // namespace tutti::loop
