#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "core/util/hash.hpp"
#include "nccl/device.hpp"

namespace tutti::nccl {

/// The buffers that CUDA has lately found to be on the group's GPU, so that a loop which reuses
/// them asks only once. The price is that freeing one of them goes unnoticed.
class CheckedBuffers {
 public:
  using Bytes = std::span<const std::byte>;

  [[nodiscard]] bool contains(Bytes bytes) const noexcept {
    const Bytes& known = slots_[slot(bytes)];
    return known.data() == bytes.data() && known.size() == bytes.size();
  }
  void insert(Bytes bytes) noexcept { slots_[slot(bytes)] = bytes; }

 private:
  static constexpr std::size_t capacity = 256;
  static std::size_t slot(Bytes bytes) noexcept {
    return core::mix(0, reinterpret_cast<std::uintptr_t>(bytes.data())) % capacity;
  }

  std::array<Bytes, capacity> slots_{};
};

// These need a ContextGuard, and not the lock.

/// Makes the checks that only CUDA can make, and records an event on the `after` stream. If the
/// work is to be captured, it sets `capture`.
core::MaybeError prepare(Device& device, CheckedBuffers& checked, core::WorkState& work,
                         CaptureState& capture);
/// Refuses a stream that is not valid, or is capturing a graph.
core::MaybeError check_stream(Driver& driver, StreamHandle stream);
/// The error for a bad status, and otherwise nothing.
inline core::MaybeError vendor_fault(const Driver& driver, const Status& status) {
  if (!status.bad()) return {};
  return core::ErrorInfo{Errc::device_error, driver.describe(status)};
}

}  // namespace tutti::nccl
