#include <algorithm>
#include <utility>

#include "core/util/error_data.hpp"
#include "executor/caller_progress.hpp"
#include "frontend/access.hpp"

namespace tutti::detail {

void sync_work(core::WorkState& work) { sync_work_for(work, core::Duration::max()); }

bool sync_work_for(core::WorkState& work, core::Duration limit) {
  thread_local const core::Runtime* previous = nullptr;  // Only compared.
  const bool same_engine = std::exchange(previous, work.runtime.get()) == work.runtime.get();
  work.observed.store(true, std::memory_order_relaxed);
  if (!is_done(work)) {
    core::Lock lock(*work.runtime);
    const core::Scheduler* scheduler = work.runtime->scheduler();
    if (!work.done && scheduler != nullptr && scheduler->runs_in_this_thread()) {
      throw work.make_error(
          core::invalid("sync() would block the engine's own executor; await the work, or use "
                        "Engine(tutti::own_thread)"));
    }
    const core::TimePoint deadline =
        limit == core::Duration::max()
            ? core::never
            : core::after(core::Clock::now(), std::max(limit, core::Duration::zero()));
    if (!work.done && work.backend != nullptr && work.backend->pollable() != nullptr)
      executor::progress_on_caller(lock, work, same_engine, deadline);
    while (!work.done) {
      if (deadline != core::never && core::Clock::now() >= deadline) return false;
      lock.wait_for_any_work(deadline);
    }
  }
  if (!work.done) throw work.forked_error();
  if (!work.error) return true;
  core::mark_seen(work.error);
  throw Error(work.error);
}

}  // namespace tutti::detail
