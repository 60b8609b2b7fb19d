#include "trainer.hpp"

#include <algorithm>

namespace train {

using asio::awaitable;

// The buckets follow from the model alone, and not from which gradient happens to be ready first.
// So all ranks make the same calls in the same order.
Trainer::Trainer(Supplies& supplies)
    : data_(supplies.data),
      arguments_(supplies.arguments),
      course_(data_, supplies.arguments.settings),
      network_(std::move(supplies.kernels), {.most_rows = course_.batch()},
               supplies.arguments.settings.seed) {
  for (std::size_t end = Network::depth, first = end; first-- > 0;) {
    const std::size_t bytes = network_.gradients(first, end).count() * sizeof(float);
    if (first == 0 || bytes >= supplies.arguments.bucket_kib * 1024) {
      buckets_.push_back({first, std::exchange(end, first)});
    }
  }
}

awaitable<void> Trainer::use_symmetric_memory(tutti::Group world) {
  const tutti::Buffer plain = network_.gradients(0, Network::depth);
  if (plain.memory() == tutti::Memory::host) co_return;
  network_.move_gradients(co_await world.allocate_symmetric(plain.count(), plain.type()));
}

// Each bucket travels while the next one's gradients are computed.
awaitable<void> Trainer::step(tutti::Group world) {
  const Indices chosen = share(course_.begin_step(), world);
  double loss = 0;
  co_await compute_([&] { loss = network_.forward(data_.training, chosen, course_.batch()).loss; });
  std::vector<tutti::Work> sums;
  for (const Bucket& bucket : buckets_) {
    co_await compute_([&] {
      for (std::size_t layer = bucket.end; layer-- > bucket.first;) network_.backward(layer);
    });
    sums.push_back(world.all_reduce(network_.gradients(bucket.first, bucket.end),
                                    {.after = network_.stream(), .label = "gradients"}));
    if (arguments_.no_overlap) co_await sums.back().wait();
  }
  for (const tutti::Work& sum : sums) co_await sum.wait();
  co_await compute_([&] { network_.update(course_.rate()); });
  co_await course_.end_step(world, loss);
}

awaitable<int> Trainer::catch_up(tutti::Group world) {
  std::vector<std::size_t> steps(static_cast<std::size_t>(world.size()));
  co_await world.all_gather(std::span(&course_.step, 1), steps);
  const auto furthest = std::ranges::max_element(steps);
  const auto source = static_cast<int>(furthest - steps.begin());
  std::vector<float> state;
  co_await compute_([&] { state = network_.state(); });
  co_await world.broadcast(state, source, {.label = "model"});
  co_await compute_([&] { network_.restore(state); });
  course_.step = *furthest;
  co_return source;
}

awaitable<void> Trainer::conclude(tutti::Group world) {
  std::vector<float> state;
  std::size_t correct = 0;
  co_await compute_([&] {
    state = network_.state();
    for (const Indices chosen : course_.test_batches(world, course_.batch()))
      correct += network_.forward(data_.test, chosen, course_.batch()).correct;
  });
  co_await course_.conclude(world, world, std::move(state), correct);
  if (world.rank() != 0 || arguments_.save.empty()) co_return;
  co_await compute_([&] { save_model(network_.model(), arguments_.save); });
}

}  // namespace train
