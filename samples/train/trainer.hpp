#pragma once

#include <tutti/tutti.hpp>

#include <cstddef>
#include <memory>

#include "dataset.hpp"
#include "kernels.hpp"

namespace train {

struct Settings {
  std::size_t epochs = 3;
  std::size_t batch = 256;  ///< Over all ranks together.
  std::size_t max_steps = SIZE_MAX;
  std::size_t log_every = 50;
  float rate = 0.1F;
  unsigned seed = 1;
};

/// Trains data-parallel over `world`. Rank 0 prints the progress and the test accuracy.
asio::awaitable<void> train(tutti::Group world, std::unique_ptr<Kernels> kernels,
                            const Dataset& data, const Settings& settings);

}  // namespace train
