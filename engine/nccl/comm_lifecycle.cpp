#include "nccl/comm_lifecycle.hpp"

#include <algorithm>
#include <utility>

#include "nccl/abort_timing.hpp"
#include "nccl/device_backend.hpp"
#include "os/exit_guard.hpp"

namespace tutti::nccl {

using namespace std::chrono_literals;
using core::Lock;

CommLifecycle::CommLifecycle(DeviceBackend& backend)
    : backend_(backend),
      group_(backend.group()),
      runtime_(group_.runtime()),
      device_(backend.device()),
      communicator_(device_->driver(), device_->blocking()) {}

void CommLifecycle::set_up(const char* name, std::optional<std::uint64_t> key_digest,
                           std::function<Status()> task) {
  const auto run_set_up = [this, keep = group_.shared_from_this(), key_digest,
                           task = std::move(task)] {
    Status status;
    std::uint64_t own_digest = 0;
    const std::string obstacle = device_->driver().choose_network(group_.on_loopback);
    if (obstacle.empty()) {
      const ContextGuard context_guard = device_->bind();
      own_digest = device_->driver().offer_key(group_.nccl_key);
      if (key_digest.value_or(own_digest) == own_digest) status = task();
    }
    os::renew_exit_guard();
    Lock lock(runtime_);
    key_digest_ = own_digest;
    // A network error is another rank's fault, so wait for the notice that names that rank.
    const core::TimePoint limit = core::Clock::now() + notice_grace;
    while (status.outcome == Status::Outcome::remote && !group_.failure() &&
           core::Clock::now() < limit) {
      lock.wait(quiet_, core::Clock::now() + 2ms);
    }
    if (status.bad()) group_.fail(backend_.poller().cause_of(status));
    if (!obstacle.empty())
      group_.fail(group_.error_by_rank(group_.rank, Errc::device_error, obstacle));
    if (key_digest.value_or(own_digest) != own_digest) {
      group_.fail(group_.error_by_rank(
          group_.rank, Errc::mismatch,
          core::format("and {} do not encrypt NCCL's sockets alike; give all ranks the same NCCL "
                       "and the same first job, or set TUTTI_ENCRYPT_DATA=off",
                       group_.describe(0))));
    }
    setting_up_ = false;
    quiet_.notify_all();
    runtime_.wake();
  };
  const core::MaybeError fault = device_->blocking_pool().try_run(name, run_set_up);
  setting_up_ = !fault;
  if (fault) group_.fail(group_.error_by_rank(group_.rank, fault->code, fault->text));
}

void CommLifecycle::make_id(const std::shared_ptr<UniqueId>& id) {
  set_up("ncclGetUniqueId", {}, [this, id] { return device_->driver().make_id(*id); });
}

void CommLifecycle::connect(const UniqueId& id, std::uint64_t key_digest) {
  set_up("ncclCommInitRankConfig", key_digest, [this, id] {
    const Status status =
        device_->driver().create_stream(stream_, group_.nccl.stream_priority.value_or(0));
    CommSettings settings{group_.name.c_str()};
    if (group_.nccl.min_ctas || group_.nccl.max_ctas) settings.ctas = core::ctas_of(group_.nccl);
    return status.ok() ? communicator_.connect(id, group_.rank, group_.size(), settings) : status;
  });
}

// The teardown waits for live graphs here, since NCCL would block a thread and hold up the exit.
void CommLifecycle::close() {
  if (ending()) return;
  state_ = State::held_by_graph;
  if (!device_->graphs().holds(group_)) begin_reclaim();
}

void CommLifecycle::resume_reclaim() {
  if (state_ == State::held_by_graph) close();
}

void CommLifecycle::begin_reclaim() {
  if (ending()) return;
  state_ = State::ending;
  device_->queue().note_change();
  const bool failed = static_cast<bool>(group_.failure());
  // An aborted kernel ends normally but leaves garbage, and its peers' kernels may do the same. So
  // the abort waits until no peer could take that for a result.
  if (failed && used_) fence_ = group_.control()->fence();
  const auto keep = group_.shared_from_this();
  os::BlockingPool& blocking_pool = device_->blocking_pool();
  if (device_->state() != Device::State::orphaned) {
    if (backend_.poller().unretired() != 0)
      blocking_pool.run("the wait for the GPU to let go of failed works",
                        [this, keep] { watch_failed_works(); });
    if (failed) return blocking_pool.run("ncclCommAbort", [this, keep] { reclaim(true); });
    blocking_pool.run_untimed("ncclCommFinalize or ncclCommDestroy",
                              [this, keep] { reclaim(false); });
    return;
  }
  // An orphaned device leaks its resources, but nothing may be left running: a spinning kernel
  // would hang the program's next cudaFree, and NCCL runs a thread for a set-up in progress.
  communicator_.interrupt();
  if (backend_.poller().unretired() == 0 && !setting_up_) return;
  blocking_pool.run("ncclCommAbort", [this, keep] {
    if (fence_) fence_->wait();
    Lock lock(runtime_);
    while (setting_up_) lock.wait(quiet_);
    stop_kernels(lock);
    // NCCL's proxy thread would otherwise run on into CUDA's exit handlers. An abort waits for live
    // graphs, though, and so would hold up the exit.
    if (!communicator_.blocking() || !device_->graphs().holds(group_)) abort(lock);
  });
}

// Needed even if no kernel runs, since a launch or a deregistration may be waiting for a peer.
void CommLifecycle::stop_kernels(Lock& lock) {
  const UnlockedCall unlocked(*this, lock);
  communicator_.stop();
}

void CommLifecycle::abort(Lock& lock) {
  await_callers(lock);
  backend_.graphs().destroy_plans(lock);
  // ncclCommAbort frees the communicator even if another thread is still using it.
  await_callers(lock);
  backend_.memory().forget_registrations();
  {
    const core::Unlocked unlocked(lock);
    const ContextGuard context_guard = device_->bind();
    communicator_.dispose(false);
  }
  state_ = State::released;
}

// ncclCommFinalize waits until the machine's other ranks have called it, which a dead rank never
// does. An abort would drop what the proxy has yet to send, so this aborts only after the operation
// timeout, or once no other rank has the group open.
void CommLifecycle::limit_finalize() {
  Lock lock(runtime_);
  core::TimePoint limit = core::after(core::Clock::now() + finalize_grace, group_.op_timeout);
  while (state_ == State::finalizing && core::Clock::now() < limit) {
    if (group_.open_on.empty()) limit = std::min(limit, core::Clock::now() + finalize_grace);
    lock.wait(quiet_, core::Clock::now() + 50ms);
  }
  if (state_ != State::finalizing) return;
  communicator_.interrupt();
  stop_kernels(lock);
}

void CommLifecycle::finalize(Lock& lock) {
  state_ = State::finalizing;
  if (group_.size() > 1) {
    device_->blocking_pool().run_untimed(
        "ncclCommFinalize", [this, keep = group_.shared_from_this()] { limit_finalize(); });
  }
  {
    const core::Unlocked unlocked(lock);
    const ContextGuard context_guard = device_->bind();
    communicator_.dispose(true);
  }
  state_ = State::released;
  quiet_.notify_all();
  await_callers(lock);
}

void CommLifecycle::reclaim(bool failed) {
  Lock lock(runtime_);
  if (failed) {
    const core::Unlocked unlocked(lock);
    if (fence_) fence_->wait();
    communicator_.interrupt();
  }
  while (setting_up_) lock.wait(quiet_);
  if (failed) {
    stop_kernels(lock);
    abort(lock);
  }
  while (backend_.poller().unretired() != 0) lock.wait(quiet_);
  await_callers(lock);
  backend_.graphs().destroy_plans(lock);
  backend_.graphs().release_plans();
  if (!failed) backend_.memory().deregister_all(lock);
  if (!failed) backend_.symmetric_memory().deregister_all(lock);
  await_callers(lock);
  if (!failed) finalize(lock);
  if (stream_ != nullptr) {
    const core::Unlocked unlocked(lock);
    const ContextGuard context_guard = device_->bind();
    device_->driver().destroy_stream(stream_);
  }
  state_ = State::reclaimed;
  backend_.symmetric_memory().release_all();
  backend_.memory().free_buffer(nullptr);
  device_->remove(group_);
  runtime_.wake();
}

// The loop polls these works too, but a handler on it may be blocked waiting for their kernels.
void CommLifecycle::watch_failed_works() {
  Lock lock(runtime_);
  const core::TimePoint start = core::Clock::now();
  while (backend_.poller().unretired() != 0) {
    if (backend_.poller().poll(lock) == core::Activity::advanced) continue;
    const core::TimePoint now = core::Clock::now();
    lock.wait(quiet_, now + std::clamp<core::Duration>((now - start) / 64, 1ms, 100ms));
  }
}

// The caller has device memory by now, so its CUDA runtime has registered its exit handler. The
// exit guard is registered again, so that it runs before that handler.
void CommLifecycle::note_used() {
  if (!std::exchange(used_, true)) os::renew_exit_guard();
}

void CommLifecycle::await_callers(Lock& lock) {
  while (callers_ != 0) lock.wait(quiet_);
}

}  // namespace tutti::nccl
