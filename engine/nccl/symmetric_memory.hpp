#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nccl/device.hpp"

namespace tutti::nccl {

/// A group's symmetric windows. NCCL gives each the first free range of an address space, which
/// must come out the same on all ranks. So all ranks add and remove windows at the same points of
/// their launch order, and one that the program has dropped stays until then.
class SymmetricMemory {
 public:
  explicit SymmetricMemory(DeviceBackend& backend);

  // These three are for a launch. They need a ContextGuard, and not the lock.
  /// 1 for each window that this rank has dropped, and 0 for the others.
  [[nodiscard]] std::vector<std::uint8_t> dropped_windows() const;
  /// Takes that list, with the windows that all ranks have dropped.
  void free_windows(std::span<const std::uint8_t> dropped);
  /// A collective. `owner` gets what the program is to hold, and that holds `handle`.
  Status add_window(std::shared_ptr<std::byte> memory, std::size_t bytes,
                    std::shared_ptr<core::GroupState> handle, std::shared_ptr<std::byte>& owner);

  // The rest need the lock.
  [[nodiscard]] bool empty() const noexcept { return windows_.empty(); }
  [[nodiscard]] bool contains(const std::byte* address) const { return find(address) != nullptr; }
  /// Notes where a work's calls lie in the windows. It follows `mark_registered_memory`.
  void mark(core::WorkState& work) const;
  /// For a healthy teardown. An abort removes the windows itself.
  void deregister_all(core::Lock& lock);
  /// The communicator is gone, so each window's memory now belongs to the program alone.
  void release_all();

  /// Whether the program still holds a window.
  [[nodiscard]] bool is_in_use() const;
  /// After a failure, a kernel of a rank that was given up may still write to the windows. This
  /// puts other pages behind their addresses, in the background, and then sets the result.
  std::shared_ptr<const std::optional<Status>> move_to_new_pages();

 private:
  struct Window {
    std::span<std::byte> range;
    std::uint32_t number = 0;  ///< The same on all ranks, and not 0.
    std::shared_ptr<std::byte> memory;
    std::weak_ptr<std::byte> owner;
    Registration registration = nullptr;  ///< A thread of NCCL's may write it.
  };

  [[nodiscard]] const Window* find(const std::byte* address) const;
  [[nodiscard]] std::uint32_t placement_of(const core::Call& call) const;

  DeviceBackend& backend_;
  core::GroupState& group_;
  std::list<Window> windows_;  ///< Oldest first.
  std::uint32_t last_number_ = 0;
};

}  // namespace tutti::nccl
