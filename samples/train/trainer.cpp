#include "trainer.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>

#include "network.hpp"

namespace train {
namespace {

using asio::awaitable;
using Indices = std::span<const std::size_t>;

std::vector<std::size_t> all_of(const Examples& examples) {
  std::vector<std::size_t> indices(examples.labels.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class Trainer {
 public:
  Trainer(tutti::Group world, std::unique_ptr<Kernels> kernels, const Settings& settings,
          std::size_t batch)
      : world_(std::move(world)),
        settings_(settings),
        batch_(batch),
        network_(std::move(kernels), batch, settings.seed) {}

  awaitable<void> fit(const Examples& examples) {
    std::vector<std::size_t> order = all_of(examples);
    std::mt19937 random(settings_.seed);  // Every rank shuffles alike, and takes its own share.
    const std::size_t per_epoch = order.size() / batch_;
    const std::size_t steps = per_epoch * settings_.epochs;
    for (std::size_t step = 0; step < std::min(steps, settings_.max_steps); ++step) {
      if (step % per_epoch == 0) std::ranges::shuffle(order, random);
      const float rate =
          settings_.rate * static_cast<float>(steps - step) / static_cast<float>(steps);
      const Indices chosen = share(Indices(order).subspan(step % per_epoch * batch_, batch_));
      std::array<double, 1> loss{};
      loss[0] = co_await learn(examples, chosen, rate);

      if (step != 0 && (step + 1) % settings_.log_every != 0 && step + 1 != steps) continue;
      co_await world_.reduce(loss, loss, 0);
      if (world_.rank() != 0) continue;
      std::printf("epoch %zu/%zu  step %4zu/%zu  loss %.5f\n", (step / per_epoch) + 1,
                  settings_.epochs, step + 1, steps, loss[0] / static_cast<double>(batch_));
    }
  }

  awaitable<void> compare_weights() {
    std::vector<float> own;
    co_await compute([&] { own = network_.weights(); });
    std::vector<float> first = own;
    co_await world_.broadcast(first, 0);
    std::array differing{
        std::ranges::equal(std::as_bytes(std::span(own)), std::as_bytes(std::span(first))) ? 0 : 1};
    co_await world_.all_reduce(differing);
    if (differing[0] != 0) throw std::runtime_error("the ranks ended with different weights");
    if (world_.rank() == 0) std::printf("all ranks hold identical weights\n");
  }

  awaitable<void> test(const Examples& examples) {
    const std::vector<std::size_t> order = all_of(examples);
    std::array<std::size_t, 1> correct{};
    co_await compute([&] {
      for (Indices rest = share(order); !rest.empty();) {
        const Indices chosen = rest.first(std::min(batch_, rest.size()));
        correct[0] += network_.forward(examples, chosen, batch_).correct;
        rest = rest.subspan(chosen.size());
      }
    });
    co_await world_.reduce(correct, correct, 0);
    if (world_.rank() != 0) co_return;
    std::printf("test accuracy: %.2f%%\n",
                100.0 * static_cast<double>(correct[0]) / static_cast<double>(order.size()));
  }

 private:
  /// One step. Each layer's gradient travels while the next one's is computed.
  awaitable<double> learn(const Examples& examples, Indices chosen, float rate) {
    Network::Score score;
    co_await compute([&] { score = network_.forward(examples, chosen, batch_); });
    std::array<tutti::Work, Network::depth> sums;
    for (std::size_t layer = Network::depth; layer-- > 0;) {
      co_await compute([&] { network_.backward(layer); });
      sums[layer] = world_.all_reduce(network_.gradient(layer),
                                      {.after = network_.stream(), .label = "gradient"});
    }
    for (const tutti::Work& sum : sums) co_await sum.wait();
    co_await compute([&] { network_.update(rate); });
    co_return score.loss;
  }

  /// Runs `function` on a second thread, so that this one's loop keeps the collectives moving.
  template <class Function>
  awaitable<void> compute(Function function) {
    return asio::co_spawn(worker_, call(function), asio::use_awaitable);
  }
  template <class Function>
  static awaitable<void> call(Function function) {
    co_return function();
  }

  [[nodiscard]] Indices share(Indices all) const {
    const auto boundary = [&](int rank) {
      return all.size() * static_cast<std::size_t>(rank) / static_cast<std::size_t>(world_.size());
    };
    return all.first(boundary(world_.rank() + 1)).subspan(boundary(world_.rank()));
  }

  tutti::Group world_;
  Settings settings_;
  std::size_t batch_;
  Network network_;
  asio::thread_pool worker_{1};
};

}  // namespace

awaitable<void> train(tutti::Group world, std::unique_ptr<Kernels> kernels, const Dataset& data,
                      const Settings& settings) {
  Trainer trainer(std::move(world), std::move(kernels), settings,
                  std::min(settings.batch, data.training.labels.size()));
  co_await trainer.fit(data.training);
  co_await trainer.compare_weights();
  co_await trainer.test(data.test);
}

}  // namespace train
