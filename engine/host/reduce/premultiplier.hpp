#pragma once

#include <cstddef>
#include <memory>

#include "core/ops/call.hpp"

namespace tutti::host {

/// Turns a `premul_sum` into a plain sum of scaled values, in `float` for the narrow floats. The
/// scaled values go to the call's output if it can hold them, and otherwise to a temporary buffer.
class Premultiplier {
 public:
  /// Returns the call to run in place of `call`.
  const core::Call& begin(const core::Call& call);
  [[nodiscard]] bool active() const noexcept { return call_ != nullptr; }
  // Each does a bounded amount of work, and returns false if none was left.
  bool scale_some();
  bool round_some();
  void clear() noexcept {
    call_ = nullptr;
    scratch_.reset();
  }

 private:
  using Bytes = std::byte[];  // NOLINT(modernize-avoid-c-arrays)

  const core::Call* call_ = nullptr;
  core::Call sum_;
  std::unique_ptr<Bytes> scratch_;
  std::byte* scaled_ = nullptr;
  std::size_t scaled_count_ = 0;
  std::size_t rounded_count_ = 0;
};

}  // namespace tutti::host
