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

Network::Network(std::unique_ptr<Kernels> kernels, const Shape& shape, unsigned seed)
    : kernels_(std::move(kernels)),
      shape_(shape),
      weights_(kernels_->allocate(size())),
      velocities_(kernels_->allocate(size())),
      gradients_(kernels_->allocate(size())),
      ones_(kernels_->allocate(1)),
      passes_(shape.passes) {
  const float one = 1;
  kernels_->upload(ones_.get(), &one, 1);
  // The layers before its own are drawn too, so that a run has the weights of the whole network.
  std::mt19937 random(seed);
  for (std::size_t layer = 0; layer < shape.end_layer; ++layer) {
    std::normal_distribution<float> spread(0, std::sqrt(2.0F / static_cast<float>(widths[layer])));
    staging_.resize(widths[layer] * widths[layer + 1]);
    std::ranges::generate(staging_, [&] { return spread(random); });
    if (layer < shape.first_layer) continue;
    kernels_->upload(weights_.get() + offset_of(layer), staging_.data(), staging_.size());
  }
  for (Pass& pass : passes_) {
    for (std::size_t layer = shape.first_layer; layer <= shape.end_layer; ++layer) {
      pass.activations[layer] = kernels_->allocate(shape.most_rows * widths[layer]);
      if (layer != 0) pass.gradients[layer] = kernels_->allocate(shape.most_rows * widths[layer]);
    }
  }
}

std::size_t Network::offset_of(std::size_t layer) const {
  std::size_t offset = 0;
  for (std::size_t i = shape_.first_layer; i < layer; ++i)
    offset += (widths[i] + 1) * widths[i + 1];
  return offset;
}

void Network::load(const Examples& examples, std::span<const std::size_t> chosen,
                   const Pass& pass) {
  staging_.resize(pass.rows * pixels);
  for (std::size_t row = 0; row < pass.rows; ++row) {
    std::ranges::transform(std::span(examples.images).subspan(chosen[row] * pixels, pixels),
                           &staging_[row * pixels], intensity);
  }
  kernels_->upload(pass.activations.front().get(), staging_.data(), staging_.size());
}

Network::Score Network::score(const Examples& examples, std::span<const std::size_t> chosen,
                              std::size_t batch, const Pass& pass) {
  Score score;
  staging_.resize(pass.rows * classes);
  kernels_->download(staging_.data(), pass.activations.back().get(), staging_.size());
  for (std::size_t row = 0; row < pass.rows; ++row) {
    softmax_loss(std::span(staging_).subspan(row * classes, classes), examples.labels[chosen[row]],
                 1 / static_cast<float>(batch), score);
  }
  kernels_->upload(pass.gradients.back().get(), staging_.data(), staging_.size());
  return score;
}

Network::Score Network::forward(const Examples& examples, std::span<const std::size_t> chosen,
                                std::size_t batch, std::size_t pass) {
  Pass& own = passes_[pass % passes_.size()];
  own.rows = chosen.size();
  if (shape_.first_layer == 0) load(examples, chosen, own);
  for (std::size_t layer = shape_.first_layer; layer < shape_.end_layer; ++layer) {
    const std::size_t inputs = widths[layer];
    const std::size_t outputs = widths[layer + 1];
    const float* const weights = weights_.get() + offset_of(layer);
    float* const result = own.activations[layer + 1].get();
    kernels_->multiply(result, {own.activations[layer].get(), inputs, 1}, {weights, outputs, 1},
                       own.rows, outputs, inputs, false);
    kernels_->add_bias(result, weights + (inputs * outputs), own.rows, outputs, layer + 1 < depth);
  }
  return shape_.end_layer == depth ? score(examples, chosen, batch, own) : Score();
}

void Network::backward(std::size_t layer, std::size_t pass) {
  const Pass& own = at(pass);
  const std::size_t inputs = widths[layer];
  const std::size_t outputs = widths[layer + 1];
  float* const gradient = gradients_.get() + offset_of(layer);
  if (layer + 1 < depth) {
    kernels_->mask(own.gradients[layer + 1].get(), own.activations[layer + 1].get(),
                   own.rows * outputs);
  }
  const MatrixView errors{own.gradients[layer + 1].get(), outputs, 1};
  kernels_->multiply(gradient, {own.activations[layer].get(), 1, inputs}, errors, inputs, outputs,
                     own.rows, pass != 0);
  // The bias is the weight of an input that is always 1.
  kernels_->multiply(gradient + (inputs * outputs), {ones_.get(), 0, 0}, errors, 1, outputs,
                     own.rows, pass != 0);
  if (layer == 0) return;
  kernels_->multiply(own.gradients[layer].get(), errors,
                     {weights_.get() + offset_of(layer), 1, outputs}, own.rows, inputs, outputs,
                     false);
}

void Network::update(float rate) {
  kernels_->descend(weights_.get(), velocities_.get(), gradients_.get(), size(), rate, momentum);
}

tutti::Buffer Network::view(const Values& values, std::size_t count) const {
  return tutti::Buffer(values.get(), count, tutti::DataType::float32, kernels_->memory())
      .owned_by(values);
}

tutti::Buffer Network::gradients(std::size_t first, std::size_t end) const {
  return view(gradients_, size()).part(offset_of(first), offset_of(end) - offset_of(first));
}

tutti::Buffer Network::input(std::size_t pass, std::size_t rows) const {
  return view(at(pass).activations[shape_.first_layer], rows * widths[shape_.first_layer]);
}

tutti::Buffer Network::output(std::size_t pass, std::size_t rows) const {
  return view(at(pass).activations[shape_.end_layer], rows * widths[shape_.end_layer]);
}

tutti::Buffer Network::input_gradient(std::size_t pass, std::size_t rows) const {
  return view(at(pass).gradients[shape_.first_layer], rows * widths[shape_.first_layer]);
}

tutti::Buffer Network::output_gradient(std::size_t pass, std::size_t rows) const {
  return view(at(pass).gradients[shape_.end_layer], rows * widths[shape_.end_layer]);
}

std::vector<float> Network::state() const {
  std::vector<float> all(2 * size());
  kernels_->download(all.data(), weights_.get(), size());
  kernels_->download(all.data() + size(), velocities_.get(), size());
  return all;
}

Model Network::model() const {
  Model whole{{widths.begin(), widths.end()}, state()};
  whole.weights.resize(size());
  return whole;
}

void Network::restore(std::span<const float> state) {
  kernels_->upload(weights_.get(), state.data(), size());
  kernels_->upload(velocities_.get(), state.data() + size(), size());
}

}  // namespace train
