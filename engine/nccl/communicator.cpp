#include "nccl/communicator.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "os/exit_guard.hpp"
#include "os/heap.hpp"

namespace tutti::nccl {
namespace {

using namespace std::chrono_literals;

constexpr Status given_up{Status::Outcome::pending};
constexpr auto poll_interval = 200us;

/// The value of one of NCCL's variables, or -1 if it is not set.
long long number_of(Driver& driver, const char* name) {
  const std::string value = driver.setting(name).value_or("");
  return value.empty() ? -1 : std::strtoll(value.c_str(), nullptr, 0);
}

}  // namespace

std::optional<bool> Communicator::choose_blocking(Driver& driver, bool wants_blocking) {
  const long long blocking = number_of(driver, "NCCL_COMM_BLOCKING");
  const bool may_share = number_of(driver, "NCCL_COMM_SPLIT_SHARE_RESOURCES") != 0;
  if (blocking == 1) return may_share ? std::optional(true) : std::nullopt;
  return blocking != 0 && wants_blocking && may_share;
}

// A non-blocking call's own result says too little: some report success while still running.
Status Communicator::wait_until_ready(Comm comm, Status status, bool spin) {
  for (int spins = spin ? 2000 : 0; !status.bad(); --spins) {
    {
      const std::scoped_lock lock(polling_);
      status = driver_.async_error(comm);
    }
    if (!status.pending() || interrupted_) break;
    spins > 0 ? std::this_thread::yield() : std::this_thread::sleep_for(poll_interval);
    spins = std::max(spins, 0);
  }
  return status;
}

Status Communicator::connect(const UniqueId& id, int rank, int size, CommSettings settings) {
  settings.shares = blocking_;
  // A lone rank's kernels wait for nobody. Ranks that share a CUDA context would wait for each
  // other's launches.
  settings.orders_launches = size > 1 && number_of(driver_, "NCCL_MULTI_RANK_GPU_ENABLE") != 1;
  const os::LargeBlocksMapped mapped;
  Status status = driver_.init(comm_, id, rank, size, settings);
  os::renew_exit_guard();
  status = wait_until_ready(comm_, status, false);
  if (status.ok() && blocking_) {
    parent_ = std::exchange(comm_, nullptr);
    status = wait_until_ready(parent_, driver_.split(parent_, rank, settings, comm_), false);
    while (status.ok() && std::atomic_ref(comm_).load() == nullptr) {
      std::this_thread::sleep_for(poll_interval);
      status = interrupted_ ? given_up : wait_until_ready(parent_, {}, false);
    }
    if (status.ok()) status = wait_until_ready(parent_, {}, false);
    if (status.ok()) status = wait_until_ready(comm_, {}, false);
  }
  connected_ = status.ok();
  if (connected_) driver_.note_connected();
  return status;
}

void Communicator::deregister_window(Registration window) {
  const std::scoped_lock lock(polling_);
  driver_.deregister_window(comm_, window);
}

Status Communicator::register_memory(std::span<std::byte> memory, Registration& registration) {
  const std::scoped_lock lock(polling_);
  return driver_.register_memory(comm_, memory, registration);
}

void Communicator::deregister_memory(Registration registration) {
  const std::scoped_lock lock(polling_);
  driver_.deregister_memory(comm_, registration);
}

Status Communicator::health() {
  if (blocking_) return driver_.async_error(comm_);
  const std::unique_lock lock(polling_, std::try_to_lock);
  if (!lock) return {Status::Outcome::pending};
  const Status status = driver_.async_error(comm_);
  return status.pending() ? Status{} : status;  // A later launch in progress is no error.
}

void Communicator::stop() {
  const std::scoped_lock lock(releasing_);
  if (connected_) release(std::exchange(parent_, nullptr), false);
}

bool Communicator::finalize(Comm comm) {
  return comm != nullptr && connected_ && !interrupted_ &&
         wait_until_ready(comm, driver_.finalize(comm), false).ok();
}

// ncclCommDestroy frees nothing if the communicator is busy or has failed, so those are aborted.
void Communicator::release(Comm comm, bool finalized) {
  if (comm != nullptr) finalized && !interrupted_ ? driver_.destroy(comm) : driver_.abort(comm);
}

void Communicator::dispose(bool healthy) {
  const bool finalized = healthy && finalize(comm_);
  const std::scoped_lock lock(releasing_);
  // The parent of an unfinished split goes first: its thread may still write the child's handle.
  if (!connected_) release(std::exchange(parent_, nullptr), false);
  release(comm_, finalized);
  release(parent_, finalized && finalize(parent_));
  parent_ = nullptr;
}

}  // namespace tutti::nccl
