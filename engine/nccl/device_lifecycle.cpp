// Setting a group's communicator up and taking it down, all on helper threads.

#include <algorithm>
#include <utility>

#include "nccl/abort_timing.hpp"
#include "nccl/device_backend.hpp"
#include "os/exit_guard.hpp"

namespace tutti::nccl {

using namespace std::chrono_literals;
using core::Lock;

void DeviceBackend::set_up(const char* name, std::optional<std::uint64_t> key_digest,
                           std::function<Status()> task) {
  const auto on_helper = [this, keep = group_.shared_from_this(), key_digest,
                          task = std::move(task)] {
    Status status;
    std::uint64_t own_digest = 0;
    const std::string obstacle = device_->driver().choose_network(group_.on_loopback);
    if (obstacle.empty()) {
      const ContextGuard scope = device_->bind();
      own_digest = device_->driver().offer_key(group_.nccl_key);
      if (key_digest.value_or(own_digest) == own_digest) status = task();
    }
    os::renew_exit_guard();
    Lock lock(runtime_);
    key_digest_ = own_digest;
    // An error of the network is another rank's fault, and a notice should soon say whose.
    const core::TimePoint limit = core::Clock::now() + notice_grace;
    while (status.outcome == Status::Outcome::remote && !group_.failure() &&
           core::Clock::now() < limit) {
      lock.wait(quiet_, core::Clock::now() + 2ms);
    }
    if (status.bad()) group_.fail(cause_of(status));
    if (!obstacle.empty())
      group_.fail(group_.error_by_rank(group_.rank, Errc::device_error, obstacle));
    if (key_digest.value_or(own_digest) != own_digest) {
      group_.fail(group_.error_by_rank(
          group_.rank, Errc::mismatch,
          core::text("and ", group_.describe(0),
                     " do not encrypt NCCL's sockets alike; give all ranks "
                     "the same NCCL and the same first job, or set TUTTI_ENCRYPT_DATA=off")));
    }
    setting_up_ = false;
    quiet_.notify_all();
    runtime_.wake();
  };
  const core::MaybeError fault = device_->blocking_pool().try_run(name, on_helper);
  setting_up_ = !fault;
  if (fault) group_.fail(group_.error_by_rank(group_.rank, fault->code, fault->text));
}

void DeviceBackend::make_id(const std::shared_ptr<UniqueId>& id) {
  set_up("ncclGetUniqueId", {}, [this, id] { return device_->driver().make_id(*id); });
}

void DeviceBackend::connect(const UniqueId& id, std::uint64_t key_digest) {
  set_up("ncclCommInitRankConfig", key_digest, [this, id] {
    const Status status =
        device_->driver().create_stream(stream_, group_.nccl.stream_priority.value_or(0));
    CommSettings settings{group_.name.c_str()};
    if (group_.nccl.min_ctas || group_.nccl.max_ctas) settings.ctas = core::ctas_of(group_.nccl);
    return status.ok() ? communicator_.connect(id, group_.rank, group_.size(), settings) : status;
  });
}

// NCCL would wait for a live graph on a thread that then holds up the exit.
void DeviceBackend::close() {
  held_by_graph_ = !ending_ && device_->graphs().holds(group_);
  if (!held_by_graph_) begin_reclaim();
}

void DeviceBackend::resume_reclaim() {
  if (held_by_graph_) close();
}

void DeviceBackend::begin_reclaim() {
  if (std::exchange(ending_, true)) return;
  device_->queue().note_change();
  const bool failed = static_cast<bool>(group_.failure());
  // An aborted kernel ends normally, over garbage, and can make its peers' kernels do the same.
  if (failed && used_) fence_ = group_.peers()->fence();
  const auto keep = group_.shared_from_this();
  os::BlockingPool& blocking_pool = device_->blocking_pool();
  if (device_->state() != Device::State::orphaned) {
    if (unretired_ != 0)
      blocking_pool.run("the wait for the GPU to let go of failed works",
                        [this, keep] { watch_failed_works(); });
    if (failed) return blocking_pool.run("ncclCommAbort", [this, keep] { reclaim(true); });
    blocking_pool.run_untimed("ncclCommFinalize or ncclCommDestroy",
                              [this, keep] { reclaim(false); });
    return;
  }
  // The rest is leaked, but nothing may be left running: a kernel that spins would hang the
  // program's next cudaFree, and a set-up has a thread of NCCL's behind it.
  communicator_.interrupt();
  if (unretired_ == 0 && !setting_up_) return;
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

void DeviceBackend::destroy_plans(Lock& lock) {
  while (callers_ != 0) lock.wait(quiet_);
  for (const auto& plan : std::vector(plans_)) destroy_plan(lock, *plan);
}

// NCCL would do it too, but through connections that it has freed by then.
void DeviceBackend::deregister_all(Lock& lock) {
  while (!registered_.empty()) deregister(lock, registered_.begin()->first);
}

// Also with no kernel running, since a launch or a deregistration may be waiting for a peer.
void DeviceBackend::stop_kernels(Lock& lock) {
  const UnlockedCall calls(*this, lock);
  communicator_.stop();
}

void DeviceBackend::abort(Lock& lock) {
  destroy_plans(lock);
  // It frees the communicator, whoever is still using it.
  while (callers_ != 0) lock.wait(quiet_);
  registered_.clear();
  {
    const core::Unlocked unlocked(lock);
    const ContextGuard scope = device_->bind();
    communicator_.dispose(false);
  }
  aborted_ = true;
}

// A finalize waits until the machine's other ranks have called it, which one that has failed or
// exited never does. An abort would drop what the proxy has yet to send, so it comes only once no
// rank can need that.
void DeviceBackend::limit_finalize() {
  Lock lock(runtime_);
  core::TimePoint limit = core::after(core::Clock::now() + finalize_grace, group_.op_timeout);
  while (finalizing_ && core::Clock::now() < limit) {
    if (group_.open_on.empty()) limit = std::min(limit, core::Clock::now() + finalize_grace);
    lock.wait(quiet_, core::Clock::now() + 50ms);
  }
  if (!finalizing_) return;
  communicator_.interrupt();
  stop_kernels(lock);
}

void DeviceBackend::finalize(Lock& lock) {
  finalizing_ = true;
  if (group_.size() > 1) {
    device_->blocking_pool().run_untimed(
        "ncclCommFinalize", [this, keep = group_.shared_from_this()] { limit_finalize(); });
  }
  {
    const core::Unlocked unlocked(lock);
    const ContextGuard scope = device_->bind();
    communicator_.dispose(true);
  }
  finalizing_ = false;
  quiet_.notify_all();
  while (callers_ != 0) lock.wait(quiet_);
}

void DeviceBackend::reclaim(bool failed) {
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
  while (unretired_ != 0) lock.wait(quiet_);
  destroy_plans(lock);
  for (const auto& plan : std::exchange(plans_, {}))
    runtime_.release_owners(std::move(plan->owners));
  if (!failed) deregister_all(lock);
  while (callers_ != 0) lock.wait(quiet_);
  if (!failed) finalize(lock);
  if (stream_ != nullptr) {
    const core::Unlocked unlocked(lock);
    const ContextGuard scope = device_->bind();
    device_->driver().destroy_stream(stream_);
  }
  reclaimed_ = true;
  free_buffer(nullptr);
  device_->remove(group_);
  runtime_.wake();
}

// The loop polls them too, but it may be stuck behind these very kernels.
void DeviceBackend::watch_failed_works() {
  Lock lock(runtime_);
  const core::TimePoint start = core::Clock::now();
  while (unretired_ != 0) {
    if (poll(lock) == core::Activity::advanced) continue;
    const core::TimePoint now = core::Clock::now();
    lock.wait(quiet_, now + std::clamp<core::Duration>((now - start) / 64, 1ms, 100ms));
  }
}

}  // namespace tutti::nccl
