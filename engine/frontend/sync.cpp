#include <utility>

#include "core/util/error_data.hpp"
#include "executor/caller_progress.hpp"
#include "frontend/access.hpp"

namespace tutti::detail {

void sync_work(core::WorkState& work) {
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
    if (!work.done && work.backend != nullptr && work.backend->pollable() != nullptr)
      executor::progress_on_caller(lock, work, same_engine);
    while (!work.done) lock.wait_for_any_work();
  }
  if (!work.done) throw work.forked_error();
  if (!work.error) return;
  core::mark_seen(work.error);
  throw Error(work.error);
}

}  // namespace tutti::detail
