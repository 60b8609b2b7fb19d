#pragma once

#include <tutti/tutti.hpp>

#include <chrono>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "network.hpp"

namespace train {

using Indices = std::span<const std::size_t>;

struct Settings {
  std::size_t epochs = 3;
  std::size_t batch = 256;  ///< Over all ranks together.
  std::size_t max_steps = SIZE_MAX;
  std::size_t log_every = 50;
  float rate = 0.1F;
  unsigned seed = 1;
};

/// Part `part` of `parts` that are as equal as can be.
Indices share(Indices all, std::size_t part, std::size_t parts);
/// This rank's.
Indices share(Indices all, const tutti::Group& group);

/// Which examples each step takes, and at what rate it learns: the same on all ranks, however they
/// divide the work. Rank 0 of the groups given to it prints the progress.
class Course {
 public:
  Course(const Dataset& data, const Settings& settings);

  [[nodiscard]] std::size_t batch() const { return batch_; }
  [[nodiscard]] bool finished() const { return step >= std::min(steps_, settings_.max_steps); }
  [[nodiscard]] float rate() const;
  /// This rank's share of the test examples, up to `most` at a time.
  [[nodiscard]] std::vector<Indices> test_batches(const tutti::Group& group,
                                                  std::size_t most) const;

  Indices begin_step();
  /// Each rank gives its part of the loss.
  asio::awaitable<void> end_step(tutti::Group world, double loss);
  /// Checks that the ranks of `copies` hold the same `state`, and prints the test accuracy.
  asio::awaitable<void> conclude(tutti::Group world, tutti::Group copies, std::vector<float> state,
                                 std::size_t correct);

  std::size_t step = 0;  ///< How many are done.

 private:
  using Clock = std::chrono::steady_clock;

  Settings settings_;
  std::size_t batch_;
  std::size_t per_epoch_;
  std::size_t steps_;
  std::vector<std::size_t> order_;
  std::vector<std::size_t> test_order_;
  std::mt19937 random_;
  std::size_t shuffles_ = 0;
  Clock::time_point step_began_;
  std::vector<Clock::duration> step_times_;
};

}  // namespace train
