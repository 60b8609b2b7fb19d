#include "shard.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "train/dataset.hpp"

namespace service {

using train::classes;
using train::pixels;

Shard::Shard(train::Model model, std::unique_ptr<train::Kernels> kernels, std::size_t most_rows)
    : model_(std::move(model)), kernels_(std::move(kernels)) {
  const std::vector<std::uint32_t>& widths = model_.widths;
  if (widths.size() != 4 || widths.front() != pixels || widths.back() != classes) {
    throw std::runtime_error(
        "the model does not go from 784 pixels to 10 classes in three layers; "
        "give a file from `train --save`");
  }
  second_bias_ = upload(layer(1).last(widths[2]));
  third_ = upload(layer(2));
  input_ = kernels_->allocate(most_rows * pixels);
  hidden_ = kernels_->allocate(most_rows * widths[1]);
  partial_ = kernels_->allocate(most_rows * widths[2]);
  scores_ = kernels_->allocate(most_rows * classes);
}

std::span<const float> Shard::layer(std::size_t index) const {
  std::span<const float> rest = model_.weights;
  const auto size = [&](std::size_t i) {
    return (std::size_t{model_.widths[i]} + 1) * model_.widths[i + 1];
  };
  for (std::size_t i = 0; i < index; ++i) rest = rest.subspan(size(i));
  return rest.first(size(index));
}

Shard::Values Shard::upload(std::span<const float> values) {
  Values copy = kernels_->allocate(values.size());
  kernels_->upload(copy.get(), values.data(), values.size());
  return copy;
}

void Shard::cut(int rank, int size) {
  const std::size_t width = model_.widths[1];
  if (std::cmp_greater(size, width)) {
    throw std::runtime_error(std::to_string(size) +
                             " ranks are too many for this model; start up to " +
                             std::to_string(width));
  }
  const auto start_of = [&](int part) {
    return width * static_cast<std::size_t>(part) / static_cast<std::size_t>(size);
  };
  const std::size_t start = start_of(rank);
  units_ = start_of(rank + 1) - start;
  staging_.clear();
  for (std::size_t row = 0; row <= pixels; ++row) {
    const std::span columns = layer(0).subspan((row * width) + start, units_);
    staging_.insert(staging_.end(), columns.begin(), columns.end());
  }
  first_ = upload(staging_);
  second_ = upload(layer(1).subspan(start * model_.widths[2], units_ * model_.widths[2]));
}

void Shard::compute(std::span<const std::uint8_t> images) {
  const std::size_t rows = images.size() / pixels;
  const std::size_t outputs = model_.widths[2];
  staging_.resize(images.size());
  std::ranges::transform(images, staging_.begin(), train::intensity);
  kernels_->upload(input_.get(), staging_.data(), staging_.size());
  kernels_->multiply(hidden_.get(), {input_.get(), pixels, 1}, {first_.get(), units_, 1}, rows,
                     units_, pixels, false);
  kernels_->add_bias(hidden_.get(), first_.get() + (pixels * units_), rows, units_, true);
  kernels_->multiply(partial_.get(), {hidden_.get(), units_, 1}, {second_.get(), outputs, 1}, rows,
                     outputs, units_, false);
}

tutti::Buffer Shard::partial(std::size_t rows) const {
  return tutti::Buffer(partial_.get(), rows * model_.widths[2], tutti::DataType::float32,
                       kernels_->memory())
      .owned_by(partial_);
}

std::vector<float> Shard::finish(std::size_t rows) {
  const std::size_t inputs = model_.widths[2];
  kernels_->add_bias(partial_.get(), second_bias_.get(), rows, inputs, true);
  kernels_->multiply(scores_.get(), {partial_.get(), inputs, 1}, {third_.get(), classes, 1}, rows,
                     classes, inputs, false);
  kernels_->add_bias(scores_.get(), third_.get() + (inputs * classes), rows, classes, false);
  std::vector<float> scores(rows * classes);
  kernels_->download(scores.data(), scores_.get(), scores.size());
  return scores;
}

}  // namespace service
