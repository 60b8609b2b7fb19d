#include "executor/caller_progress.hpp"

#include <thread>

#include "core/backend.hpp"
#include "executor/spin_policy.hpp"
#include "os/machine.hpp"

namespace tutti::executor {

void progress_on_caller(core::Lock& lock, core::WorkState& work, bool same_engine,
                        core::TimePoint deadline) {
  thread_local SpinPolicy spin;
  core::Runtime& runtime = *work.runtime;
  core::TimePoint now = core::Clock::now();
  core::TimePoint last_activity = now;
  spin.begin_slice(now);
  const bool expects_more = same_engine && now - work.started < std::chrono::microseconds(50);
  // The loop's watchdog acts on deadlines.
  while (!work.done && runtime.can_leave_to_caller() && now < runtime.next_deadline()) {
    runtime.caller_has_polled = true;
    core::Pollable& source = *work.backend->pollable();
    const core::Activity activity = source.poll(lock);
    if (work.done) break;
    runtime.shares_core = source.shares_cpu(os::current_cpu()) || runtime.oversubscribed;
    now = core::Clock::now();
    if (activity == core::Activity::advanced) last_activity = now;
    if (now >= deadline || now - last_activity > spin.limit(runtime, now)) break;
    if (activity != core::Activity::advanced || spin.has_used_its_slice(now))
      spin.yield(runtime, lock, now);
    if (runtime.contended()) {
      // The lock is not fair, so wait until the other thread has it.
      const core::Unlocked unlocked(lock);
      while (runtime.contended()) std::this_thread::yield();
    }
  }
  if (work.done && expects_more) return;
  work.needs_loop = true;
  runtime.caller_has_polled = runtime.loop_stands_by = false;
  runtime.wake();
}

}  // namespace tutti::executor
