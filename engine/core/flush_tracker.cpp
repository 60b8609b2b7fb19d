#include "core/flush_tracker.hpp"

#include <utility>

#include "core/group_state.hpp"
#include "core/util/error_data.hpp"

namespace tutti::core {

void FlushTracker::add(WorkState& flush) {
  flush.earlier_error = std::exchange(unseen_, {});
  group_.runtime().track(flush);
  flushes_.push(flush);
  finish_ready();
}

// NOLINTNEXTLINE(misc-no-recursion): the end of a flush ends no other
void FlushTracker::finish_ready() {
  while (WorkState* flush = flushes_.front()) {
    const WorkState* const oldest = group_.operations().front();
    if (oldest != nullptr && oldest->sequence < flush->sequence) return;
    Error error = flush->earlier_error;
    if (!error && group_.failure()) error = flush->make_error(*group_.failure());
    group_.runtime().finish(*flush, std::move(error));
  }
}

void FlushTracker::note_failed(const WorkState& work) {
  bool flushed = false;
  bool passed = false;
  for (WorkState& flush : flushes_) {
    if (flush.sequence < work.sequence) continue;
    flushed = true;
    // Keep the first error, unless this one leaves buffers in use that the caller might free.
    if (flush.earlier_error && work.error.buffers_released()) continue;
    flush.earlier_error = work.error;
    passed = true;
  }
  if (flushed && !passed && !group_.is_group_failure(work.error)) mark_seen(work.error);
  if (work.dropped && !flushed) keep_for_next(work);
}

void FlushTracker::keep_for_next(const WorkState& work) {
  if (receipt_of(work.error).seen || group_.is_group_failure(work.error)) return;
  if (unseen_) return mark_seen(work.error);
  unseen_ = work.error;
  if (group_.phase() == GroupState::Phase::open && !std::exchange(warned_of_unseen_, true)) {
    group_.runtime().log(
        LogLevel::warning,
        core::format("a work failed and nobody waited for it: {}", work.error.what()));
  }
}

}  // namespace tutti::core
