#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/buffer.hpp"

namespace tutti {

/// The works of one kind that have ended.
struct OperationMetrics {
  static constexpr std::size_t buckets = 28;
  /// Bucket i of `latencies` counts those up to this, and above the bound before: 1 µs times 2^i.
  /// The last has no bound.
  static constexpr std::chrono::nanoseconds bound(std::size_t i) noexcept {
    if (i + 1 >= buckets) return std::chrono::nanoseconds::max();
    return std::chrono::microseconds(std::int64_t{1} << i);
  }

  std::string_view operation;  ///< Such as "all_reduce" or "batch". It stays valid for good.
  Memory memory = Memory::host;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  // Of those that succeeded.
  std::uint64_t bytes = 0;          ///< Each call counts with the larger of its buffers.
  std::chrono::nanoseconds time{};  ///< From the call to the end.
  std::array<std::uint64_t, buckets> latencies{};
};

/// What an engine has done since it was made.
struct Metrics {
  std::vector<OperationMetrics> operations;  ///< Only the kinds that it has seen.
  std::uint64_t pending = 0;
  std::uint64_t group_failures = 0;
  std::uint64_t recoveries = 0;

  /// In Prometheus's text format.
  [[nodiscard]] std::string prometheus() const;
};

}  // namespace tutti
