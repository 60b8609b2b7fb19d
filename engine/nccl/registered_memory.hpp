#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "nccl/device.hpp"

namespace tutti::nccl {

/// Memory that is registered with a group's communicator. The vendor calls run on the blocking
/// pool. Each allocation holds a reference to the CUDA context, since it may outlive the engine.
class RegisteredMemory {
 public:
  explicit RegisteredMemory(DeviceBackend& backend);

  /// Allocates and registers a Buffer like `shape`, and ends the pending work with it.
  void allocate(core::WorkState& work, const Buffer& shape);
  /// Returns memory that `free_buffer` frees, or null and why. Needs a ContextGuard, and not the
  /// lock.
  std::shared_ptr<std::byte> allocate_unregistered(std::size_t bytes, Status& status);
  /// Frees it in the background. Needs no lock.
  void free_buffer(std::byte* memory);
  /// Marks the work's NCCL operations and calls that use such memory, or symmetric memory. Returns
  /// true if any does.
  [[nodiscard]] bool mark_registered_memory(core::WorkState& work) const;
  void deregister_all(core::Lock& lock);
  /// For an abort, which deregisters everything itself.
  void forget_registrations() { registered_.clear(); }

 private:
  struct Region {
    const std::byte* end = nullptr;
    Registration registration = nullptr;
  };

  void provide(core::WorkState& work, const Buffer& shape);
  void free_regions();
  /// Does nothing if the region is not registered. No launch may be running.
  void deregister(core::Lock& lock, const std::byte* start);

  DeviceBackend& backend_;
  core::GroupState& group_;
  core::Runtime& runtime_;
  const std::shared_ptr<Device>& device_;
  std::map<const std::byte*, Region> registered_;  ///< By start address.
  std::mutex regions_mutex_;  ///< Guards the next two, in place of the runtime's lock.
  std::vector<std::byte*> unwanted_regions_;
  bool freeing_regions_ = false;
};

}  // namespace tutti::nccl
