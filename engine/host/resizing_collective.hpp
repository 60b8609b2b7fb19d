#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/group_state.hpp"

namespace tutti::host {

/// Runs a collective with a resizable output as one or two ordinary ones. The first moves a slot of
/// fixed size for each block, with the block's size, and its data if that fits. A second follows
/// only if some block does not fit, which all ranks learn from the slots.
class ResizingCollective {
 public:
  /// Returns the first collective. It and `work` must stay in place until the last `next`.
  const core::Call& begin(core::WorkState& work);
  /// Call when the collective that was last returned has finished. Returns the one to run next, or
  /// null if the work is complete or `fault` has been set.
  const core::Call* next(core::WorkState& work, core::MaybeError& fault);

 private:
  struct SlotHeader {
    std::uint64_t bytes = 0;
    std::uint64_t needs_more = 0;  ///< Not all of its sender's blocks fit in their slots.
  };

  void fill_slots(const core::WorkState& work);
  [[nodiscard]] SlotHeader header_from(std::size_t sender) const;
  const core::Call& move_data(core::WorkState& work, std::byte* out, std::size_t total);

  core::Call stage_;
  bool has_sizes_ = false;
  std::size_t slot_bytes_ = 0;
  std::vector<std::byte> outgoing_;
  std::vector<std::byte> incoming_;
  std::vector<std::size_t> sizes_;  ///< In bytes, by sender.
};

}  // namespace tutti::host
