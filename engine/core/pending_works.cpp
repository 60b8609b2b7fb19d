#include "core/pending_works.hpp"

#include <algorithm>
#include <utility>

namespace tutti::core {

void PendingWorks::refresh_next_deadline() noexcept {
  next_deadline_ = never;
  for (const WorkState& work : works_) next_deadline_ = std::min(next_deadline_, work.deadline);
}

void PendingWorks::discount_pause(TimePoint now) noexcept {
  // Shorter delays are normal scheduling on a busy machine.
  constexpr Duration min_pause = std::chrono::milliseconds(100);
  if (check_in_ == never || now - check_in_ < min_pause) return;
  const TimePoint stopped = std::exchange(check_in_, now);
  for (WorkState& work : works_) {
    // A work that started after the missed check-in started after the pause.
    if (work.started < stopped) work.deadline = after(work.deadline, now - stopped);
  }
  refresh_next_deadline();
}

}  // namespace tutti::core
