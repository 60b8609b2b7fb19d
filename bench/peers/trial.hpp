#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "../operation.hpp"
#include "../samples.hpp"

namespace bench {

/// What every driver takes on its command line:
/// [--barriers] OPERATION in-place|out-of-place BYTES...
struct Request {
  explicit Request(std::span<char* const> words);

  Kind kind{};
  bool in_place = false;  ///< For all_reduce.
  bool barriers = false;  ///< Whether an untimed barrier comes before each call.
  std::vector<std::size_t> sizes;
};

/// The measurement of one size, the same for every library. Calls run one after another in blocks
/// of at least 5 ms. The result is the median block's time for a call, on its slowest rank. The
/// first and the last call start from poisoned outputs, and are checked.
///
/// An input that the call itself does not rewrite is refilled before each call, as a program would
/// do, so that it does not stay in the peers' caches. The refill is timed, since that is where a
/// library that reads its peers' buffers pays for taking their cache lines.
///
///     while (trial.prepare()) {
///       barrier();
///       for (trial.start(); trial.again();) {
///         if (request.barriers) {
///           trial.pause();
///           barrier();
///           trial.resume();
///         }
///         call();
///       }
///       all_reduce(trial.outcome, max);
///     }
class Trial {
 public:
  Trial(const Request& request, std::size_t bytes, int rank, int size);

  bool prepare();
  void start();
  bool again();
  void pause() { paused_at_ = Clock::now(); }
  void resume() { paused_for_ += Clock::now() - paused_at_; }
  /// Whether this block counts for the result.
  [[nodiscard]] bool timed() const noexcept { return phase_ == Phase::timed; }

  /// On rank 0, prints "result BYTES MICROSECONDS" and `more`. Throws if a value was wrong.
  void report(const std::string& more = {});

  [[nodiscard]] float* in() noexcept { return in_.empty() ? out() : in_.data(); }
  [[nodiscard]] float* out() noexcept { return out_.data(); }

  const Operation operation;
  /// The block's nanoseconds without its pauses, its wrong values, and its nanoseconds in all.
  std::array<double, 3> outcome{};

 private:
  enum class Phase : std::uint8_t { fresh, first, warming, timed, last };

  void reset();
  void stop();
  [[nodiscard]] bool checked() const noexcept {
    return phase_ == Phase::first || phase_ == Phase::last;
  }

  std::vector<float> in_;  ///< Empty in place.
  std::vector<float> out_;
  std::span<float> refilled_;
  Phase phase_ = Phase::fresh;
  std::size_t length_ = 1;
  std::size_t calls_ = 0;
  Clock::time_point began_;
  Clock::time_point paused_at_;
  Clock::duration paused_for_{};
  Clock::duration spent_{};
  std::vector<double> times_;
  bool wrong_ = false;
};

}  // namespace bench
