#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/buffer.hpp"

namespace tutti {

/// Statistics for the completed works of one operation on one kind of memory.
struct OperationMetrics {
  static constexpr std::size_t buckets = 28;
  /// The inclusive upper bound of bucket `i` of `latencies`: 2^i µs. Buckets are not cumulative,
  /// and the last one is unbounded.
  static constexpr std::chrono::nanoseconds bound(std::size_t i) noexcept {
    if (i + 1 >= buckets) return std::chrono::nanoseconds::max();
    return std::chrono::microseconds(std::int64_t{1} << i);
  }

  std::string_view operation;  ///< Such as "all_reduce" or "batch". It never dangles.
  Memory memory = Memory::host;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  // The remaining fields count only the works that succeeded.
  std::uint64_t bytes = 0;          ///< The sum of each call's larger buffer.
  std::chrono::nanoseconds time{};  ///< The total time from call to completion.
  std::array<std::uint64_t, buckets> latencies{};
};

/// An engine's statistics since its construction.
struct Metrics {
  std::vector<OperationMetrics> operations;  ///< Only those with a completed work.
  std::uint64_t pending = 0;
  std::uint64_t group_failures = 0;
  std::uint64_t recoveries = 0;

  /// Returns the metrics in Prometheus's text format.
  [[nodiscard]] std::string prometheus() const;
};

}  // namespace tutti
