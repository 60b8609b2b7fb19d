// Memory that is registered with a group's communicator. All of it happens on helper threads.

#include <utility>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {

void DeviceBackend::allocate(core::WorkState& work, const Buffer& shape) {
  device_->in_background("ncclMemAlloc or ncclCommRegister",
                         [this, work = core::WorkRef(work), shape] { provide(*work, shape); });
}

void DeviceBackend::provide(core::WorkState& work, const Buffer& shape) {
  Driver& driver = device_->driver();
  const std::size_t bytes = shape.count() * size_of(shape.type());
  const auto unwanted = [&] { return work.done || ending_; };
  std::byte* data = nullptr;
  Status status;
  core::Lock lock(runtime_);
  if (!unwanted()) {
    const Device::Calls calls(*device_, lock);
    Context context = nullptr;
    status = driver.retain_context(device_->ordinal(), context);
    if (status.ok()) {
      status = driver.allocate_shareable(bytes, data);
      if (!status.ok()) driver.release_context(device_->ordinal());
    }
  }
  const bool allocated = status.ok() && data != nullptr;
  Region region{{data, allocated ? bytes : 0}};
  if (allocated && device_->queue().await_pause(lock, false, unwanted)) {
    {
      const VendorCalls calls(*this, lock);
      status = communicator_.register_memory(region.memory, region.registration);
    }
    device_->queue().end_pause();
  }

  std::shared_ptr<const void> owner;
  if (allocated)
    owner.reset(data, [this, keep = work.group, region](const void*) { give_back(region); });
  if (work.done) return;
  if (const core::Fault fault = group_.why_no_work(); fault && ending_) {
    runtime_.finish(work, work.make_error(*fault));
  } else if (status.bad()) {
    runtime_.finish(
        work, work.make_error({Errc::device_error,
                               core::text("cannot get ", bytes, " bytes: ", driver.describe(status),
                                          "; free GPU memory, or ask for less")}));
  } else {
    work.value = std::make_shared<Buffer>(
        Buffer(data, shape.count(), shape.type(), Memory::device).owned_by(std::move(owner)));
    runtime_.finish(work);
  }
}

// With an empty region, it only takes up those that have waited for the communicator's end.
void DeviceBackend::give_back(const Region& region) {
  if (runtime_.inert()) return;
  const std::scoped_lock lock(regions_mutex_);
  if (!region.memory.empty()) unwanted_regions_.push_back(region);
  if (unwanted_regions_.empty() || std::exchange(freeing_regions_, true)) return;
  device_->in_background("ncclCommDeregister or ncclMemFree",
                         [this, keep = group_.shared_from_this()] { free_regions(); });
}

// Deregistering can wait for the whole GPU, and no work can launch meanwhile. So it is done when
// none is running that might need a later one. A communicator that is ending does it itself.
void DeviceBackend::free_regions() {
  core::Lock lock(runtime_);
  for (;;) {
    const bool paused = device_->queue().await_pause(lock, true, [&] { return ending_; });
    std::vector<Region> regions;
    {
      const std::scoped_lock own(regions_mutex_);
      if (paused || reclaimed_) regions.swap(unwanted_regions_);
    }
    if (paused) {
      {
        const VendorCalls calls(*this, lock);
        for (const Region& region : regions) {
          if (region.registration != nullptr) communicator_.deregister_memory(region.registration);
        }
      }
      device_->queue().end_pause();
    }
    {
      const core::Unlocked unlocked(lock);
      for (const Region& region : regions) {
        {
          const Scope scope = device_->bind();
          device_->driver().free_shareable(region.memory.data());
        }
        device_->driver().release_context(device_->ordinal());
      }
    }
    const std::scoped_lock own(regions_mutex_);
    freeing_regions_ = !unwanted_regions_.empty() && (paused || reclaimed_);
    if (!freeing_regions_) return;
  }
}

}  // namespace tutti::nccl
