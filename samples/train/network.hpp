#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataset.hpp"
#include "kernels.hpp"

namespace train {

/// A 784-128-64-10 perceptron. It knows nothing of ranks: each one has a whole copy.
class Network {
 public:
  struct Score {
    double loss = 0;  ///< Cross-entropy, summed over the examples.
    std::size_t correct = 0;
  };

  static constexpr std::size_t depth = 3;

  Network(std::unique_ptr<Kernels> kernels, std::size_t most_rows, unsigned seed);

  /// Runs the chosen examples through it. Gradients will be of the loss divided by `batch`.
  Score forward(const Examples& examples, std::span<const std::size_t> chosen, std::size_t batch);
  /// Computes one layer's gradient. Call it from the last layer to the first.
  void backward(std::size_t layer);
  void update(float rate);

  [[nodiscard]] tutti::Buffer gradient(std::size_t layer) const;
  [[nodiscard]] tutti::Stream stream() const { return kernels_->stream(); }
  /// All weights and biases and their velocities, in host memory.
  [[nodiscard]] std::vector<float> state() const;
  void restore(std::span<const float> state);

 private:
  using Values = std::shared_ptr<float>;

  /// `weights`, `gradient` and `velocity` have a row for each input, and a last one for the bias.
  struct Layer {
    std::size_t inputs;
    std::size_t outputs;
    Values weights;
    Values gradient;
    Values velocity;
    Values output;
    Values output_gradient;

    [[nodiscard]] std::size_t size() const { return (inputs + 1) * outputs; }
  };

  [[nodiscard]] const float* input_of(std::size_t layer) const;

  std::unique_ptr<Kernels> kernels_;
  std::vector<Layer> layers_;
  Values images_;
  Values ones_;
  std::size_t rows_ = 0;
  std::vector<float> staging_;
};

}  // namespace train
