#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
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
  void add(double value) { values_.push_back(value); }

  /// The standard deviation, in percent of the mean.
  [[nodiscard]] double variation() const {
    const auto count = static_cast<double>(values_.size());
    const double mean = std::reduce(values_.begin(), values_.end()) / count;
    double squares = 0;
    for (const double value : values_) squares += (value - mean) * (value - mean);
    return 100 * std::sqrt(squares / count) / mean;
  }

  /// The least value that this fraction of them do not exceed; 0 if there are none.
  double quantile(double fraction) {
    if (values_.empty()) return 0;
    std::ranges::sort(values_);
    const double place = std::ceil(fraction * static_cast<double>(values_.size()));
    return values_[static_cast<std::size_t>(std::max(place, 1.0)) - 1];
  }
  double median() { return quantile(0.5); }

 private:
  std::vector<double> values_;
};

}  // namespace bench
