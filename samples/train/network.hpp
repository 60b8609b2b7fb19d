#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "dataset.hpp"
#include "kernels.hpp"
#include "model_file.hpp"

namespace train {

/// A 784-128-64-10 perceptron, or a run of its layers. It knows nothing of ranks.
///
/// A pass is one set of examples on its way forward and back. Several can be under way, and pass p
/// has the memory that pass p - `passes` had.
class Network {
 public:
  struct Score {
    double loss = 0;  ///< Cross-entropy, summed over the examples.
    std::size_t correct = 0;
  };

  static constexpr std::size_t depth = 3;

  struct Shape {
    std::size_t most_rows = 0;  ///< Examples in a pass.
    std::size_t passes = 1;
    std::size_t first_layer = 0;
    std::size_t end_layer = depth;
  };

  Network(std::unique_ptr<Kernels> kernels, const Shape& shape, unsigned seed);

  /// Runs the chosen examples through its layers. Without the first layer, it starts from `input`.
  /// With the last, it scores them, and the gradients will be of the loss divided by `batch`.
  Score forward(const Examples& examples, std::span<const std::size_t> chosen, std::size_t batch,
                std::size_t pass = 0);
  /// Computes one layer's gradient, which passes after the first add to. Call it from the last
  /// layer to the first. Without the network's last layer, it starts from `output_gradient`.
  void backward(std::size_t layer, std::size_t pass = 0);
  void update(float rate);

  /// The gradients of the layers from `first` up to `end`, which lie together.
  [[nodiscard]] tutti::Buffer gradients(std::size_t first, std::size_t end) const;
  /// Keeps all gradients in `memory` from now on. Call it between steps.
  void move_gradients(const tutti::Buffer& memory) {
    gradients_ = {memory.owner(), static_cast<float*>(memory.data())};
  }
  // What a run of layers trades with its neighbours, for a pass of that many rows.
  [[nodiscard]] tutti::Buffer input(std::size_t pass, std::size_t rows) const;
  [[nodiscard]] tutti::Buffer output(std::size_t pass, std::size_t rows) const;
  [[nodiscard]] tutti::Buffer input_gradient(std::size_t pass, std::size_t rows) const;
  [[nodiscard]] tutti::Buffer output_gradient(std::size_t pass, std::size_t rows) const;

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] tutti::Stream stream() const { return kernels_->stream(); }
  /// All weights and biases and their velocities, in host memory.
  [[nodiscard]] std::vector<float> state() const;
  /// It must have all layers.
  [[nodiscard]] Model model() const;
  void restore(std::span<const float> state);

 private:
  using Values = std::shared_ptr<float>;

  /// By the layer that they enter; the last are the network's output.
  struct Pass {
    std::array<Values, depth + 1> activations;
    std::array<Values, depth + 1> gradients;
    std::size_t rows = 0;
  };

  /// Where a layer starts in the weights, the velocities and the gradients. It has a row for each
  /// input, and a last one for the bias.
  [[nodiscard]] std::size_t offset_of(std::size_t layer) const;
  [[nodiscard]] std::size_t size() const { return offset_of(shape_.end_layer); }
  [[nodiscard]] const Pass& at(std::size_t pass) const { return passes_[pass % passes_.size()]; }
  [[nodiscard]] tutti::Buffer view(const Values& values, std::size_t count) const;
  void load(const Examples& examples, std::span<const std::size_t> chosen, const Pass& pass);
  Score score(const Examples& examples, std::span<const std::size_t> chosen, std::size_t batch,
              const Pass& pass);

  std::unique_ptr<Kernels> kernels_;
  Shape shape_;
  Values weights_;
  Values velocities_;
  Values gradients_;
  Values ones_;
  std::vector<Pass> passes_;
  std::vector<float> staging_;
};

}  // namespace train
