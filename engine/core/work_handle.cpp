// What the public work handles do with their state.

#include <new>
#include <stop_token>
#include <utility>

#include "core/cancellation.hpp"
#include "core/group_state.hpp"
#include "core/lock.hpp"
#include "core/util/error_data.hpp"
#include "tutti/detail/work_ref.hpp"

namespace tutti::detail {
namespace {

using core::Lock;
using core::WorkState;

bool is_forked_child(const WorkState& work) {
  return work.runtime && work.runtime->is_forked_child();
}

[[gnu::noinline]] void add_any_waiter(WorkState& work, Waiter& waiter) {
  if (is_done(work)) {
    waiter.outcome = work.done ? work.error : work.forked_error();
    core::mark_seen(waiter.outcome);
    waiter.complete(false);
    return;
  }
  const Lock lock(*work.runtime);
  if (work.done) {
    work.runtime->deliver(waiter, work.error);
  } else {
    work.add_waiter(waiter);
    work.runtime->leave_to_loop(work);
  }
}

/// Keeps the work alive. The work lets go of it when it ends.
class StopCallback {
 public:
  StopCallback(WorkState& work, const std::stop_token& token)
      : callback_(token, Cancel{WorkRef(work)}) {}

  std::shared_ptr<const void> earlier;  ///< That of another token.

 private:
  struct Cancel {
    WorkRef work;
    void operator()() const {
      const WorkRef kept(*work);  // The work's end may destroy this.
      cancel_work(*kept);
    }
  };
  std::stop_callback<Cancel> callback_;
};

}  // namespace

void add_ref(WorkState& work) noexcept { work.references.fetch_add(1, std::memory_order_relaxed); }

void drop_ref(WorkState& work) noexcept {
  if (work.references.fetch_sub(1, std::memory_order_acq_rel) != 1 || is_forked_child(work)) return;
  if (const auto runtime = std::move(work.runtime)) {
    runtime->recycle(work);
  } else {
    delete &work;
  }
}

WorkRef closed_work() {
  WorkRef work(*new WorkState);
  work->error = Error(Errc::closed,
                      "the handle is empty, moved from, or inherited by a forked process; use one "
                      "that this process got from join or split");
  work->done = true;
  work->released = true;
  return work;
}

void* allocate_waiter(WorkState& work, std::size_t size) {
  const bool fits = size <= work.waiter_storage.size() &&
                    !work.waiter_storage_taken.exchange(true, std::memory_order_acquire);
  return fits ? work.waiter_storage.data() : ::operator new(size);
}

void free_waiter(WorkState& work, void* memory) noexcept {
  if (memory == work.waiter_storage.data()) {
    work.waiter_storage_taken.store(false, std::memory_order_release);
  } else {
    ::operator delete(memory);
  }
}

bool is_done(const WorkState& work) noexcept {
  return work.done.load(std::memory_order_acquire) || is_forked_child(work);
}

const std::shared_ptr<void>& value_of(const WorkState& work) noexcept { return work.value; }

[[gnu::flatten]] void add_waiter(WorkState& work, Waiter& waiter) {
  work.observed.store(true, std::memory_order_relaxed);
  if (!work.ended_in_call || !waiter.owns_work || !waiter.on_engine_context ||
      work.runtime->is_forked_child()) {
    return add_any_waiter(work, waiter);
  }
  const Lock lock(*work.runtime);
  work.runtime->deliver_on_loop(waiter);
}

void cancel_waiter(WorkState& work, const Waiter* waiter) {
  if (is_done(work)) return;
  const Lock lock(*work.runtime);
  work.remove_waiters([&](Waiter& each) {
    if (&each != waiter) return false;
    // The work goes on, so its buffers are not the caller's yet.
    const std::string message =
        core::format("the wait for {} was cancelled; the work itself goes on", work.title());
    work.runtime->deliver(each, Error(Errc::cancelled, message, {}, false));
    return true;
  });
}

void cancel_on(WorkState& work, const std::stop_token& token) {
  if (is_done(work) || !token.stop_possible()) return;
  const auto callback = std::make_shared<StopCallback>(work, token);
  const Lock lock(*work.runtime);
  if (work.done) return;
  work.owners.reserve(work.owners.size() + 1);
  callback->earlier = std::exchange(work.stop_callback, callback);
}

// NOLINTBEGIN(bugprone-exception-escape): a work that cannot be stopped is fatal
void cancel_work(WorkState& work) noexcept {
  if (is_done(work)) return;
  const Lock lock(*work.runtime);
  core::cancel(work);
}

void drop_work(WorkState& work, bool detached) noexcept {
  if (!work.runtime || is_forked_child(work)) return;
  if (is_done(work) && (!work.error || core::receipt_of(work.error).seen)) return;
  Lock lock(*work.runtime);
  if (!work.done) {
    work.dropped = true;
    if (detached) return work.runtime->leave_to_loop(work);
    core::abandon(work);
    if (!work.done && work.backend != nullptr) work.backend->let_go(lock, work);
    while (!work.done && work.work_kind == core::WorkKind::local) lock.wait_for_any_work();
  } else if (work.error && work.work_kind == core::WorkKind::operation) {
    work.group->note_dropped(work);
  }
}
// NOLINTEND(bugprone-exception-escape)

}  // namespace tutti::detail
