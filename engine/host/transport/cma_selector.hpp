#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "core/util/time.hpp"

namespace tutti::host {

/// Chooses how a large message from one peer comes: pulled with one copy, or through the link with
/// two. The kernel pins each page that it pulls, which costs more than a copy with small pages in
/// a virtual machine and little with huge ones, so only timing both can tell.
class CmaSelector {
 public:
  /// A smaller message is quicker through the link, whose two copies stay in the cache.
  static constexpr std::size_t min_bytes = std::size_t{1} << 20U;

  /// For the next message. The first two try both ways, and so does one now and then.
  bool choose_pull() noexcept {
    // Against the two copies, of which this rank times one, and which can run side by side.
    const bool better = cost_[1] < 1.5 * cost_[0];
    const unsigned number = messages_++;
    const bool remote_read = number < 2 ? number == 0 : better != (number % 32 == 3);
    fresh_.at(remote_read ? 1 : 0) = true;
    return remote_read;
  }

  /// This rank has copied a part of a message. Its quickest part counts, since the others may have
  /// met a page fault or lost the core.
  void note(bool remote_read, core::Duration time, std::size_t bytes) noexcept {
    if (bytes < min_sample) return;
    const std::size_t way = remote_read ? 1 : 0;
    const double cost = static_cast<double>(time.count()) / static_cast<double>(bytes);
    cost_[way] = fresh_[way] ? cost : std::min(cost_[way], cost);
    fresh_[way] = false;
  }

 private:
  static constexpr std::size_t min_sample = 8192;

  // Through the link, and pulled.
  std::array<double, 2> cost_{};  ///< For a byte of the latest message.
  std::array<bool, 2> fresh_{};
  unsigned messages_ = 0;
};

}  // namespace tutti::host
