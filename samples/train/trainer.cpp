#include "trainer.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <stdexcept>

namespace train {
namespace {

using asio::awaitable;

std::vector<std::size_t> all_of(const Examples& examples) {
  std::vector<std::size_t> indices(examples.labels.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::span<const std::size_t> share(const tutti::Group& world, std::span<const std::size_t> all) {
  const auto boundary = [&](int rank) {
    return all.size() * static_cast<std::size_t>(rank) / static_cast<std::size_t>(world.size());
  };
  return all.first(boundary(world.rank() + 1)).subspan(boundary(world.rank()));
}

}  // namespace

Trainer::Trainer(std::unique_ptr<Kernels> kernels, const Dataset& data, const Settings& settings)
    : data_(data),
      settings_(settings),
      batch_(std::min(settings.batch, data.training.labels.size())),
      per_epoch_(data.training.labels.size() / batch_),
      steps_(per_epoch_ * settings.epochs),
      order_(all_of(data.training)),
      random_(settings.seed),
      network_(std::move(kernels), batch_, settings.seed) {}

Trainer::Indices Trainer::next_batch() {
  for (; shuffles_ <= step_ / per_epoch_; ++shuffles_) std::ranges::shuffle(order_, random_);
  return Indices(order_).subspan(step_ % per_epoch_ * batch_, batch_);
}

// Each layer's gradient travels while the next one's is computed.
awaitable<void> Trainer::step(tutti::Group world) {
  const Indices chosen = share(world, next_batch());
  const float rate =
      settings_.rate * static_cast<float>(steps_ - step_) / static_cast<float>(steps_);
  std::array<double, 1> loss{};
  co_await compute([&] { loss[0] = network_.forward(data_.training, chosen, batch_).loss; });
  std::array<tutti::Work, Network::depth> sums;
  for (std::size_t layer = Network::depth; layer-- > 0;) {
    co_await compute([&] { network_.backward(layer); });
    sums[layer] = world.all_reduce(network_.gradient(layer),
                                   {.after = network_.stream(), .label = "gradient"});
  }
  for (const tutti::Work& sum : sums) co_await sum.wait();
  co_await compute([&] { network_.update(rate); });
  ++step_;

  if (step_ != 1 && step_ % settings_.log_every != 0 && step_ != steps_) co_return;
  co_await world.reduce(loss, loss, 0);
  if (world.rank() != 0) co_return;
  std::printf("epoch %zu/%zu  step %4zu/%zu  loss %.5f\n", shuffles_, settings_.epochs, step_,
              steps_, loss[0] / static_cast<double>(batch_));
}

awaitable<int> Trainer::catch_up(tutti::Group world) {
  std::vector<std::size_t> steps(static_cast<std::size_t>(world.size()));
  co_await world.all_gather(std::span(&step_, 1), steps);
  const auto furthest = std::ranges::max_element(steps);
  const auto source = static_cast<int>(furthest - steps.begin());
  std::vector<float> state;
  co_await compute([&] { state = network_.state(); });
  co_await world.broadcast(state, source, {.label = "model"});
  co_await compute([&] { network_.restore(state); });
  step_ = *furthest;
  co_return source;
}

awaitable<void> Trainer::conclude(tutti::Group world) {
  std::vector<float> own;
  co_await compute([&] { own = network_.state(); });
  std::vector<float> first = own;
  co_await world.broadcast(first, 0);
  std::array differing{
      std::ranges::equal(std::as_bytes(std::span(own)), std::as_bytes(std::span(first))) ? 0 : 1};
  co_await world.all_reduce(differing);
  if (differing[0] != 0) throw std::runtime_error("the ranks ended with different weights");
  if (world.rank() == 0) std::printf("all ranks hold identical weights\n");

  const std::vector<std::size_t> order = all_of(data_.test);
  std::array<std::size_t, 1> correct{};
  co_await compute([&] {
    for (Indices rest = share(world, order); !rest.empty();) {
      const Indices chosen = rest.first(std::min(batch_, rest.size()));
      correct[0] += network_.forward(data_.test, chosen, batch_).correct;
      rest = rest.subspan(chosen.size());
    }
  });
  co_await world.reduce(correct, correct, 0);
  if (world.rank() != 0) co_return;
  std::printf("test accuracy: %.2f%%\n",
              100.0 * static_cast<double>(correct[0]) / static_cast<double>(order.size()));
}

}  // namespace train
