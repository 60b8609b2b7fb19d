#include "loop/procedures.hpp"

#include <utility>

#include "core/runtime.hpp"

namespace tutti::loop {

void Procedures::start(core::Lock& lock, core::WorkState& work, core::Routine routine) {
  lock_ = &lock;
  work.keeper = this;
  auto position = awake_.emplace(work.ticket, std::move(routine)).first;
  resume(position);
}

core::Activity Procedures::resume_all(core::Lock& lock) {
  lock_ = &lock;
  polling_ = false;
  bool advanced = false;
  for (auto position = awake_.begin(); position != awake_.end();) {
    advanced = !resume(position) || advanced;
  }
  if (advanced) return core::Activity::advanced;
  return polling_ ? core::Activity::polling : core::Activity::idle;
}

bool Procedures::resume(Routines::iterator& position) {
  const bool goes_on = position->second.resume();
  const auto resumed = position++;
  if (!goes_on) {
    awake_.erase(resumed);
  } else if (core::WorkState* const operation = std::exchange(awaited_, nullptr)) {
    operation->keeper = this;
    sleepers_.emplace(operation->ticket, resumed->first);
    asleep_.insert(awake_.extract(resumed));
  }
  return goes_on;
}

void Procedures::attend(core::WorkState& work) {
  const auto wake = [&](Ticket procedure) {
    if (auto routine = asleep_.extract(procedure)) {
      awake_.insert(std::move(routine));
      work.runtime->wake();
    }
  };
  wake(work.ticket);
  while (const auto sleeper = sleepers_.extract(work.ticket)) wake(sleeper.mapped());
}

void Procedures::clear() {
  sleepers_.clear();
  asleep_.clear();
  awake_.clear();
}

}  // namespace tutti::loop
