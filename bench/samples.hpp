#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace bench {

using Clock = std::chrono::steady_clock;

inline double microseconds(Clock::duration length) {
  return std::chrono::duration<double, std::micro>(length).count();
}

/// Times, in microseconds.
class Samples {
 public:
  void add(Clock::duration length) { values_.push_back(microseconds(length)); }
  [[nodiscard]] std::size_t size() const noexcept { return values_.size(); }

  [[nodiscard]] double last() const { return values_.back(); }

  /// 0 if there are none.
  double quantile(double fraction) {
    if (values_.empty()) return 0;
    std::ranges::sort(values_);
    return values_[static_cast<std::size_t>(fraction * static_cast<double>(values_.size() - 1))];
  }
  double median() { return quantile(0.5); }

 private:
  std::vector<double> values_;
};

}  // namespace bench
