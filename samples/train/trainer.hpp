#pragma once

#include <tutti/tutti.hpp>

#include <cstddef>
#include <memory>
#include <random>

#include "network.hpp"

namespace train {

struct Settings {
  std::size_t epochs = 3;
  std::size_t batch = 256;  ///< Over all ranks together.
  std::size_t max_steps = SIZE_MAX;
  std::size_t log_every = 50;
  float rate = 0.1F;
  unsigned seed = 1;
};

/// Trains data-parallel over whichever group it is given. Rank 0 prints the progress.
class Trainer {
 public:
  Trainer(std::unique_ptr<Kernels> kernels, const Dataset& data, const Settings& settings);

  [[nodiscard]] std::size_t steps_done() const { return step_; }
  [[nodiscard]] bool finished() const { return step_ >= std::min(steps_, settings_.max_steps); }
  /// If it throws, the model is as it was before the step, or as it is after it.
  asio::awaitable<void> step(tutti::Group world);
  /// Gives all ranks the model of the one that has come furthest, and returns that rank.
  asio::awaitable<int> catch_up(tutti::Group world);
  /// Checks that all ranks hold the same weights, and prints the test accuracy.
  asio::awaitable<void> conclude(tutti::Group world);

 private:
  using Indices = std::span<const std::size_t>;

  Indices next_batch();

  /// Runs `function` on a second thread, so that this one's loop keeps the collectives moving.
  template <class Function>
  asio::awaitable<void> compute(Function function) {
    return asio::co_spawn(worker_, call(function), asio::use_awaitable);
  }
  template <class Function>
  static asio::awaitable<void> call(Function function) {
    co_return function();
  }

  const Dataset& data_;
  Settings settings_;
  std::size_t batch_;
  std::size_t per_epoch_;
  std::size_t steps_;
  std::size_t step_ = 0;
  // Every rank shuffles alike, and takes its own share.
  std::vector<std::size_t> order_;
  std::mt19937 random_;
  std::size_t shuffles_ = 0;
  Network network_;
  asio::thread_pool worker_{1};
};

}  // namespace train
