#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "core/work_state.hpp"
#include "tutti/metrics.hpp"

namespace tutti::trace {

/// One engine's counters and histograms. Needs the runtime's lock.
class MetricsRegistry {
 public:
  void count(const core::WorkState& work, std::uint64_t bytes, core::Duration time) noexcept {
    const bool lone = work.calls.size() == 1;
    auto row = static_cast<std::size_t>(lone ? work.calls.front().kind : core::Kind::connect);
    if (!lone && work.name != "connect") row = batches;
    if (work.graph_mode == core::GraphMode::replayed) row = replays;
    add(row, work, bytes, time);
  }
  void count_success(core::Kind kind, Memory memory, std::uint64_t bytes,
                     core::Duration time) noexcept {
    add_success(rows_[static_cast<std::size_t>(kind)][static_cast<std::size_t>(memory)], bytes,
                time);
  }
  /// A split has no call of its own, and counts from its start until the new group is ready.
  void count_split(const core::WorkState& work, core::Duration time) noexcept {
    add(static_cast<std::size_t>(core::Kind::split), work, 0, time);
  }
  [[nodiscard]] Metrics read() const;

  std::uint64_t group_failures = 0;
  std::uint64_t recoveries = 0;

 private:
  static constexpr std::size_t batches = core::kind_table.size() - 1;
  static constexpr std::size_t replays = batches + 1;

  void add(std::size_t row, const core::WorkState& work, std::uint64_t bytes,
           core::Duration time) noexcept {
    OperationMetrics& own = rows_[row][static_cast<std::size_t>(work.memory)];
    if (work.error) {
      ++own.failed;
    } else {
      add_success(own, bytes, time);
    }
  }
  static void add_success(OperationMetrics& own, std::uint64_t bytes,
                          core::Duration time) noexcept {
    ++own.succeeded;
    own.bytes += bytes;
    own.time += time;
    const auto microseconds =
        static_cast<std::uint64_t>(std::max<long>(time.count(), 1) - 1) / 1000;
    ++own.latencies[std::min<std::size_t>(std::bit_width(microseconds), own.buckets - 1)];
  }

  std::array<std::array<OperationMetrics, 2>, replays + 1> rows_{};  ///< By kind and memory.
};

}  // namespace tutti::trace
