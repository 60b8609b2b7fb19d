#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "tutti/error.hpp"

namespace tutti {

/// What a `recv` took.
struct Received {
  int peer = -1;  ///< The sender's rank in the group.
  int tag = 0;
  std::size_t count = 0;  ///< Elements written, from the start of the buffer.
};

/// What a `shutdown` achieved.
class ShutdownReport {
 public:
  ShutdownReport() = default;
  ShutdownReport(std::vector<Error> cut_off, bool reclaimed)
      : cut_off_(std::move(cut_off)), reclaimed_(reclaimed) {}

  /// Every work that was pending succeeded, apart from withdrawn host receives.
  [[nodiscard]] bool clean() const noexcept { return cut_off_.empty(); }
  /// NCCL's and CUDA's resources were freed in time. If not, a background thread is still at it.
  [[nodiscard]] bool reclaimed() const noexcept { return reclaimed_; }
  /// The error of each work that did not succeed.
  [[nodiscard]] std::span<const Error> cut_off() const noexcept { return cut_off_; }

 private:
  std::vector<Error> cut_off_;
  bool reclaimed_ = true;
};

}  // namespace tutti
