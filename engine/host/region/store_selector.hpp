#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "core/util/time.hpp"

namespace tutti::host {

/// Chooses how the root of a broadcast writes its pieces. Ordinary stores are faster if the readers
/// share its last-level cache. Otherwise each must first take its line back from the readers, and
/// non-temporal stores are faster. So both are timed now and then.
class StoreSelector {
 public:
  /// Returns true if the next piece should bypass the cache. `index` counts from 0 in each call,
  /// and `bytes` is the size of all but its last piece.
  bool choose_uncached(std::size_t index, std::size_t bytes) noexcept {
    const unsigned place = pieces_++ % period;
    if (place > 2 * trial) return uncached_;
    const core::TimePoint now = core::Clock::now();
    if (place == 0) {
      cost_.fill(unknown);
    } else if (index > 1 && (place - 1) % trial > 1) {
      // A call's first piece includes the wait for the others, and a trial's first two still find
      // the buffers as the other way has left them.
      double& cost = cost_.at((place - 1) / trial);
      cost =
          std::min(cost, static_cast<double>((now - last_).count()) / static_cast<double>(bytes));
    }
    last_ = now;
    if (place == 2 * trial && cost_[0] != unknown && cost_[1] < 0.9 * cost_[0])
      uncached_ = !uncached_;
    return uncached_ != (place / trial == 1);
  }

 private:
  // In pieces. A period starts with a trial of the current way, and then one of the other.
  static constexpr unsigned trial = 8;
  static constexpr unsigned period = 512;
  static constexpr double unknown = 1e9;

  bool uncached_ = false;
  unsigned pieces_ = 0;
  core::TimePoint last_;
  std::array<double, 2> cost_{};  ///< The least time per byte in each trial.
};

}  // namespace tutti::host
