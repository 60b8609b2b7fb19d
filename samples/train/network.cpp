#include "network.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace train {
namespace {

constexpr std::array<std::size_t, Network::depth + 1> widths{pixels, 128, 64, classes};
constexpr float momentum = 0.9F;

/// Scores one example, and turns its logits into their gradient.
void softmax_loss(std::span<float> logits, std::size_t label, float scale, Network::Score& score) {
  const float most = std::ranges::max(logits);
  if (std::ranges::max_element(logits) == logits.begin() + static_cast<long>(label))
    ++score.correct;
  score.loss += most - logits[label];
  float sum = 0;
  for (float& value : logits) sum += value = std::exp(value - most);
  score.loss += std::log(sum);
  for (float& value : logits) value *= scale / sum;
  logits[label] -= scale;
}

}  // namespace

Network::Network(std::unique_ptr<Kernels> kernels, std::size_t most_rows, unsigned seed)
    : kernels_(std::move(kernels)),
      images_(kernels_->allocate(most_rows * pixels)),
      ones_(kernels_->allocate(1)) {
  const float one = 1;
  kernels_->upload(ones_.get(), &one, 1);
  std::mt19937 random(seed);
  for (std::size_t i = 0; i < depth; ++i) {
    const std::size_t inputs = widths[i];
    const std::size_t outputs = widths[i + 1];
    const std::size_t size = (inputs + 1) * outputs;
    layers_.push_back({inputs, outputs, kernels_->allocate(size), kernels_->allocate(size),
                       kernels_->allocate(size), kernels_->allocate(most_rows * outputs),
                       kernels_->allocate(most_rows * outputs)});
    std::normal_distribution<float> spread(0, std::sqrt(2.0F / static_cast<float>(inputs)));
    staging_.resize(inputs * outputs);
    std::ranges::generate(staging_, [&] { return spread(random); });
    kernels_->upload(layers_.back().weights.get(), staging_.data(), staging_.size());
  }
}

const float* Network::input_of(std::size_t layer) const {
  return layer == 0 ? images_.get() : layers_[layer - 1].output.get();
}

Network::Score Network::forward(const Examples& examples, std::span<const std::size_t> chosen,
                                std::size_t batch) {
  rows_ = chosen.size();
  staging_.resize(rows_ * pixels);
  for (std::size_t row = 0; row < rows_; ++row) {
    std::ranges::transform(std::span(examples.images).subspan(chosen[row] * pixels, pixels),
                           &staging_[row * pixels],
                           [](std::uint8_t pixel) { return static_cast<float>(pixel) / 255; });
  }
  kernels_->upload(images_.get(), staging_.data(), staging_.size());
  for (std::size_t i = 0; i < depth; ++i) {
    const Layer& layer = layers_[i];
    const float* const weights = layer.weights.get();
    kernels_->multiply(layer.output.get(), {input_of(i), layer.inputs, 1},
                       {weights, layer.outputs, 1}, rows_, layer.outputs, layer.inputs);
    kernels_->add_bias(layer.output.get(), weights + (layer.inputs * layer.outputs), rows_,
                       layer.outputs, i + 1 < depth);
  }

  Score score;
  staging_.resize(rows_ * classes);
  kernels_->download(staging_.data(), layers_.back().output.get(), staging_.size());
  for (std::size_t row = 0; row < rows_; ++row) {
    softmax_loss(std::span(staging_).subspan(row * classes, classes), examples.labels[chosen[row]],
                 1 / static_cast<float>(batch), score);
  }
  kernels_->upload(layers_.back().output_gradient.get(), staging_.data(), staging_.size());
  return score;
}

void Network::backward(std::size_t layer) {
  const Layer& own = layers_[layer];
  if (layer + 1 < depth) {
    const Layer& next = layers_[layer + 1];
    kernels_->multiply(own.output_gradient.get(), {next.output_gradient.get(), next.outputs, 1},
                       {next.weights.get(), 1, next.outputs}, rows_, own.outputs, next.outputs);
    kernels_->mask(own.output_gradient.get(), own.output.get(), rows_ * own.outputs);
  }
  const MatrixView errors{own.output_gradient.get(), own.outputs, 1};
  kernels_->multiply(own.gradient.get(), {input_of(layer), 1, own.inputs}, errors, own.inputs,
                     own.outputs, rows_);
  // The bias is the weight of an input that is always 1.
  kernels_->multiply(own.gradient.get() + (own.inputs * own.outputs), {ones_.get(), 0, 0}, errors,
                     1, own.outputs, rows_);
}

void Network::update(float rate) {
  for (const Layer& layer : layers_) {
    kernels_->descend(layer.weights.get(), layer.velocity.get(), layer.gradient.get(), layer.size(),
                      rate, momentum);
  }
}

tutti::Buffer Network::gradient(std::size_t layer) const {
  const Layer& own = layers_[layer];
  return tutti::Buffer(own.gradient.get(), own.size(), tutti::DataType::float32, kernels_->memory())
      .owned_by(own.gradient);
}

std::vector<float> Network::state() const {
  std::vector<float> all;
  for (const Layer& layer : layers_) {
    for (const float* values : {layer.weights.get(), layer.velocity.get()}) {
      all.resize(all.size() + layer.size());
      kernels_->download(&all[all.size() - layer.size()], values, layer.size());
    }
  }
  return all;
}

void Network::restore(std::span<const float> state) {
  for (const Layer& layer : layers_) {
    for (float* values : {layer.weights.get(), layer.velocity.get()}) {
      kernels_->upload(values, state.data(), layer.size());
      state = state.subspan(layer.size());
    }
  }
}

}  // namespace train
