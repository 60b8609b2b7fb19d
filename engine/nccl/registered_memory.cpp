#include "nccl/registered_memory.hpp"

#include <algorithm>
#include <utility>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {

RegisteredMemory::RegisteredMemory(DeviceBackend& backend)
    : backend_(backend),
      group_(backend.group()),
      runtime_(group_.runtime()),
      device_(backend.device()) {}

void RegisteredMemory::allocate(core::WorkState& work, const Buffer& shape) {
  device_->in_background("ncclMemAlloc or ncclCommRegister",
                         [this, work = core::WorkRef(work), shape] { provide(*work, shape); });
}

std::shared_ptr<std::byte> RegisteredMemory::allocate_unregistered(std::size_t bytes,
                                                                   Status& status) {
  Driver& driver = device_->driver();
  Context context = nullptr;
  std::byte* data = nullptr;
  status = driver.retain_context(device_->ordinal(), context);
  if (!status.ok()) return nullptr;
  status = driver.allocate_shareable(bytes, data);
  if (!status.ok()) {
    driver.release_context(device_->ordinal());
    return nullptr;
  }
  return {data, [this, keep = group_.shared_from_this()](std::byte* own) { free_buffer(own); }};
}

void RegisteredMemory::provide(core::WorkState& work, const Buffer& shape) {
  Driver& driver = device_->driver();
  const std::size_t bytes = shape.count() * size_of(shape.type());
  const auto unwanted = [&] { return work.done || backend_.lifecycle().ending(); };
  std::shared_ptr<std::byte> memory;
  Status status;
  core::Lock lock(runtime_);
  if (!unwanted()) {
    const Device::UnlockedCall unlocked(*device_, lock);
    memory = allocate_unregistered(bytes, status);
  }
  std::byte* const data = memory.get();
  if (memory && device_->queue().await_pause(lock, false, unwanted)) {
    Region region{data + bytes};
    {
      const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
      status =
          backend_.lifecycle().communicator().register_memory({data, bytes}, region.registration);
    }
    if (status.ok() && region.registration != nullptr) registered_[data] = region;
    device_->queue().end_pause();
  }

  if (work.done) return;
  if (const core::MaybeError fault = group_.why_no_work(); fault && backend_.lifecycle().ending()) {
    runtime_.finish(work, work.make_error(*fault));
  } else if (status.bad()) {
    runtime_.finish(
        work,
        work.make_error({Errc::device_error,
                         core::format("cannot get {} bytes: {}; free GPU memory, or ask for less",
                                      bytes, driver.describe(status))}));
  } else {
    auto owner =
        std::make_shared<std::pair<decltype(memory), decltype(work.group)>>(memory, work.group);
    work.value = std::make_shared<Buffer>(
        Buffer(data, shape.count(), shape.type(), Memory::device).owned_by(std::move(owner)));
    runtime_.finish(work);
  }
}

bool RegisteredMemory::mark_registered_memory(core::WorkState& work) const {
  const SymmetricMemory& symmetric = backend_.symmetric_memory();
  if ((registered_.empty() && symmetric.empty()) || group_.size() == 1) return false;
  const auto is_registered = [&](const std::byte* address) {
    const auto next = registered_.upper_bound(address);
    return (next != registered_.begin() && std::less()(address, std::prev(next)->second.end)) ||
           symmetric.contains(address);
  };
  // A collective hangs unless all ranks have registered the buffers that all of them use.
  for (core::Call& call : work.calls) {
    using enum core::Kind;
    if (!is_native_collective(call.kind) || call.in.count + call.out.count == 0) continue;
    if (call.kind != broadcast && call.kind != all_gather_v && is_registered(call.in.data))
      call.registered += 1;
    if (call.kind != reduce && call.kind != reduce_scatter_v && is_registered(call.out.data))
      call.registered += 2;
  }
  std::vector<NcclOp>& ops = device_work(work).ops;
  for (NcclOp& nccl_op : ops)
    nccl_op.is_registered = is_registered(nccl_op.in) || is_registered(nccl_op.out);
  if (!symmetric.empty()) symmetric.mark(work);
  return std::ranges::any_of(ops, &NcclOp::is_registered);
}

void RegisteredMemory::deregister(core::Lock& lock, const std::byte* start) {
  if (const auto region = registered_.extract(start)) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    backend_.lifecycle().communicator().deregister_memory(region.mapped().registration);
  }
}

// With null, it only frees the buffers that were waiting for the communicator's teardown.
void RegisteredMemory::free_buffer(std::byte* memory) {
  if (runtime_.is_forked_child()) return;
  const std::scoped_lock lock(regions_mutex_);
  if (memory != nullptr) unwanted_regions_.push_back(memory);
  if (unwanted_regions_.empty() || std::exchange(freeing_regions_, true)) return;
  device_->in_background("ncclCommDeregister or ncclMemFree",
                         [this, keep = group_.shared_from_this()] { free_regions(); });
}

// Deregistering can wait for the whole GPU, and no work can launch meanwhile. So it waits until no
// work is running, since one might depend on a later launch. If the group is ending, its teardown
// deregisters instead.
void RegisteredMemory::free_regions() {
  core::Lock lock(runtime_);
  for (;;) {
    const bool paused =
        device_->queue().await_pause(lock, true, [&] { return backend_.lifecycle().ending(); });
    std::vector<std::byte*> regions;
    {
      const std::scoped_lock own(regions_mutex_);
      if (paused || backend_.lifecycle().reclaimed()) regions.swap(unwanted_regions_);
    }
    if (paused) {
      for (const std::byte* region : regions) deregister(lock, region);
      device_->queue().end_pause();
    }
    {
      const core::Unlocked unlocked(lock);
      for (std::byte* region : regions) {
        {
          const ContextGuard context_guard = device_->bind();
          device_->driver().free_shareable(region);
        }
        device_->driver().release_context(device_->ordinal());
      }
    }
    const std::scoped_lock own(regions_mutex_);
    freeing_regions_ = !unwanted_regions_.empty() && (paused || backend_.lifecycle().reclaimed());
    if (!freeing_regions_) return;
  }
}

// NCCL's teardown would deregister too, but through connections that it has freed by then.
void RegisteredMemory::deregister_all(Lock& lock) {
  while (!registered_.empty()) deregister(lock, registered_.begin()->first);
}

}  // namespace tutti::nccl
