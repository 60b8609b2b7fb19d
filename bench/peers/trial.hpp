#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "../operation.hpp"
#include "../samples.hpp"

namespace bench {

/// What every driver takes on its command line: OPERATION in-place|out-of-place BYTES...
struct Request {
  explicit Request(std::span<char* const> words);

  Kind kind{};
  bool in_place = false;  ///< For all_reduce.
  std::vector<std::size_t> sizes;
};

/// The measurement of one size, the same for every library. Calls run one after another in blocks
/// of at least 5 ms. The result is the median block's time for a call, on its slowest rank. The
/// first and the last call start from poisoned outputs, and are checked.
///
///     while (trial.prepare()) {
///       barrier();
///       for (trial.start(); trial.again();) call();
///       all_reduce(trial.outcome, max);
///     }
class Trial {
 public:
  Trial(const Request& request, std::size_t bytes, int rank, int size);

  bool prepare();
  void start() { began_ = Clock::now(); }
  bool again() { return calls_++ < length_ || stop(); }
  /// Whether this block counts for the result.
  [[nodiscard]] bool timed() const noexcept { return phase_ == Phase::timed; }

  /// On rank 0, prints "result BYTES MICROSECONDS" and `more`. Throws if a value was wrong.
  void report(const std::string& more = {});

  [[nodiscard]] float* in() noexcept { return in_.empty() ? out() : in_.data(); }
  [[nodiscard]] float* out() noexcept { return out_.data(); }

  const Operation operation;
  /// The block's nanoseconds, and its wrong values.
  std::array<double, 2> outcome{};

 private:
  enum class Phase : std::uint8_t { fresh, first, warming, timed, last };

  void reset();
  bool stop();

  std::vector<float> in_;  ///< Empty in place.
  std::vector<float> out_;
  Phase phase_ = Phase::fresh;
  std::size_t length_ = 1;
  std::size_t calls_ = 0;
  Clock::time_point began_;
  Clock::duration spent_{};
  std::vector<double> times_;
  bool wrong_ = false;
};

}  // namespace bench
