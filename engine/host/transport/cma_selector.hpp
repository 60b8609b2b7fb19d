#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "core/util/time.hpp"

namespace tutti::host {

/// Chooses how to receive a large message from one peer: by remote read (cross-memory attach, CMA)
/// with one copy, or through the link with two. A remote read pins each page, which is cheap with
/// huge pages but costs more than a copy with small pages in a virtual machine. So both are timed.
class CmaSelector {
 public:
  /// A smaller message is quicker through the link, whose two copies stay in the cache.
  static constexpr std::size_t min_bytes = std::size_t{1} << 20U;

  /// Returns true if the next message should use a remote read. The first two messages try one way
  /// each, and every 32nd retries the slower way.
  bool choose_remote_read() noexcept {
    // This rank times only one of the link's two copies, and the two can overlap.
    const bool better = cost_[1] < 1.5 * cost_[0];
    const unsigned number = messages_++;
    const bool remote_read = number < 2 ? number == 0 : better != (number % 32 == 3);
    fresh_.at(remote_read ? 1 : 0) = true;
    return remote_read;
  }

  /// Records the time to copy part of a message. Only the fastest part counts, since the others may
  /// have hit a page fault or been preempted.
  void note(bool remote_read, core::Duration time, std::size_t bytes) noexcept {
    if (bytes < min_sample) return;
    const std::size_t way = remote_read ? 1 : 0;
    const double cost = static_cast<double>(time.count()) / static_cast<double>(bytes);
    cost_[way] = fresh_[way] ? cost : std::min(cost_[way], cost);
    fresh_[way] = false;
  }

 private:
  static constexpr std::size_t min_sample = 8192;

  // Index 0 is for the link, and index 1 for remote reads.
  std::array<double, 2> cost_{};  ///< Time per byte of the latest message.
  std::array<bool, 2> fresh_{};
  unsigned messages_ = 0;
};

}  // namespace tutti::host
