#include "course.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <stdexcept>

namespace train {
namespace {

std::vector<std::size_t> all_of(const Examples& examples) {
  std::vector<std::size_t> indices(examples.labels.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace

Indices share(Indices all, std::size_t part, std::size_t parts) {
  return all.first(all.size() * (part + 1) / parts).subspan(all.size() * part / parts);
}

Indices share(Indices all, const tutti::Group& group) {
  return share(all, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size()));
}

Course::Course(const Dataset& data, const Settings& settings)
    : settings_(settings),
      batch_(std::min(settings.batch, data.training.labels.size())),
      per_epoch_(data.training.labels.size() / batch_),
      steps_(per_epoch_ * settings.epochs),
      order_(all_of(data.training)),
      test_order_(all_of(data.test)),
      random_(settings.seed) {}

float Course::rate() const {
  return settings_.rate * static_cast<float>(steps_ - step) / static_cast<float>(steps_);
}

std::vector<Indices> Course::test_batches(const tutti::Group& group, std::size_t most) const {
  std::vector<Indices> batches;
  for (Indices rest = share(test_order_, group); !rest.empty();) {
    batches.push_back(rest.first(std::min(most, rest.size())));
    rest = rest.subspan(batches.back().size());
  }
  return batches;
}

Indices Course::begin_step() {
  step_began_ = Clock::now();
  for (; shuffles_ <= step / per_epoch_; ++shuffles_) std::ranges::shuffle(order_, random_);
  return Indices(order_).subspan(step % per_epoch_ * batch_, batch_);
}

asio::awaitable<void> Course::end_step(tutti::Group world, double loss) {
  step_times_.push_back(Clock::now() - step_began_);
  ++step;
  if (step != 1 && step % settings_.log_every != 0 && step != steps_) co_return;
  std::array total{loss};
  co_await world.reduce(total, total, 0);
  if (world.rank() != 0) co_return;
  std::printf("epoch %zu/%zu  step %4zu/%zu  loss %.5f\n", shuffles_, settings_.epochs, step,
              steps_, total[0] / static_cast<double>(batch_));
}

asio::awaitable<void> Course::conclude(tutti::Group world, tutti::Group copies,
                                       std::vector<float> state, std::size_t correct) {
  std::vector<float> first = state;
  co_await copies.broadcast(first, 0);
  const bool differs =
      !std::ranges::equal(std::as_bytes(std::span(state)), std::as_bytes(std::span(first)));
  std::array<std::size_t, 2> totals{differs ? 1U : 0U, correct};
  co_await world.all_reduce(totals);
  if (totals[0] != 0) throw std::runtime_error("the ranks ended with different weights");
  if (world.rank() != 0) co_return;
  std::ranges::sort(step_times_);
  if (!step_times_.empty()) {
    std::printf(
        "the median step took %.3f ms\n",
        std::chrono::duration<double, std::milli>(step_times_[step_times_.size() / 2]).count());
  }
  std::printf("all ranks hold identical weights\ntest accuracy: %.2f%%\n",
              100.0 * static_cast<double>(totals[1]) / static_cast<double>(test_order_.size()));
}

}  // namespace train
