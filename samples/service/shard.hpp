#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "train/kernels.hpp"
#include "train/model_file.hpp"

namespace service {

/// One rank's part of a perceptron with three layers. It has some columns of the first layer and
/// the same rows of the second, so one sum over the ranks gives all of the second layer's output.
/// The third is tiny, and only the rank that answers runs it.
class Shard {
 public:
  /// Throws if the model is not one for Fashion-MNIST.
  Shard(train::Model model, std::unique_ptr<train::Kernels> kernels, std::size_t most_rows);

  /// Takes part `rank` of `size`, in place of the one that it had.
  void cut(int rank, int size);
  /// Leaves this part's share of the second layer's output in `partial`.
  void compute(std::span<const std::uint8_t> images);
  [[nodiscard]] tutti::Buffer partial(std::size_t rows) const;
  /// Once `partial` holds the sum: the scores of each image's classes.
  std::vector<float> finish(std::size_t rows);

  [[nodiscard]] tutti::Stream stream() const { return kernels_->stream(); }

 private:
  using Values = std::shared_ptr<float>;

  Values upload(std::span<const float> values);
  [[nodiscard]] std::span<const float> layer(std::size_t index) const;

  train::Model model_;
  std::unique_ptr<train::Kernels> kernels_;
  std::size_t units_ = 0;  ///< Of the first layer, in this part.
  Values first_;
  Values second_;
  Values second_bias_;
  Values third_;
  Values input_;
  Values hidden_;
  Values partial_;
  Values scores_;
  std::vector<float> staging_;
};

}  // namespace service
