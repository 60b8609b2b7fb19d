#pragma once

#include <cstddef>
#include <vector>

#include "program.hpp"
#include "worker.hpp"

namespace train {

/// Trains data-parallel over whichever group it is given.
class Trainer {
 public:
  explicit Trainer(Supplies& supplies);

  [[nodiscard]] std::size_t steps_done() const { return course_.step; }
  [[nodiscard]] bool finished() const { return course_.finished(); }
  /// Sums the gradients in symmetric memory, if they are on a GPU. A failure can spoil that memory
  /// while a step still reads it, so this is only for a program that ends at the first failure.
  asio::awaitable<void> use_symmetric_memory(tutti::Group world);
  /// If it throws, the model is as it was before the step, or as it is after it.
  asio::awaitable<void> step(tutti::Group world);
  /// Gives all ranks the model of the one that has come furthest, and returns that rank.
  asio::awaitable<int> catch_up(tutti::Group world);
  /// Checks that all ranks hold the same weights, prints the test accuracy, and saves the model if
  /// asked to.
  asio::awaitable<void> conclude(tutti::Group world);

 private:
  /// Layers whose gradients are summed in one call.
  struct Bucket {
    std::size_t first;
    std::size_t end;
  };

  const Dataset& data_;
  const Arguments& arguments_;
  Course course_;
  Network network_;
  std::vector<Bucket> buckets_;
  Worker compute_;
};

}  // namespace train
