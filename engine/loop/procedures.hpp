#pragma once

#include <coroutine>
#include <cstdint>
#include <map>

#include "core/backend.hpp"
#include "core/routine.hpp"
#include "core/work_state.hpp"

namespace tutti::loop {

/// The joins, splits, recoveries and shutdowns in progress. Each is a routine that checks what it
/// waits for whenever the loop wakes, and never lets go of the runtime's lock.
class Procedures final : public core::Source, core::Keeper {
 public:
  /// Runs the routine up to its first wait. `work` is the one that it ends, and is pending.
  void start(core::Lock& lock, core::WorkState& work, core::Routine routine);

  /// Await this until something that wakes the loop has happened.
  static std::suspend_always change() noexcept { return {}; }
  /// Await this for what only looking again can tell.
  std::suspend_always a_moment() noexcept {
    polling_ = true;
    return {};
  }
  /// Await this until a pending operation ends or the procedure is interrupted. It costs the polls
  /// between nothing. A routine that runs this one inside itself sleeps as long.
  std::suspend_always end_of(core::WorkState& operation) noexcept {
    awaited_ = &operation;
    return {};
  }
  /// For the routine that is running.
  [[nodiscard]] core::Lock& lock() const noexcept { return *lock_; }

  core::Activity poll(core::Lock& lock) override {
    return awake_.empty() ? core::Activity::idle : resume_all(lock);
  }
  void rest() override {}

  void clear();

 private:
  using Ticket = std::uint64_t;
  using Routines = std::map<Ticket, core::Routine>;

  void attend(core::WorkState& work) override;
  core::Activity resume_all(core::Lock& lock);
  /// Says whether the routine goes on, and moves `position` to the next.
  bool resume(Routines::iterator& position);

  Routines awake_;
  Routines asleep_;
  std::multimap<Ticket, Ticket> sleepers_;  ///< By the operation that each waits for.
  core::Lock* lock_ = nullptr;
  core::WorkState* awaited_ = nullptr;
  bool polling_ = false;
};

}  // namespace tutti::loop
