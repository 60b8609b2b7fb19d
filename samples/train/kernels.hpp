#pragma once

// Not <tutti/tutti.hpp>, the stable path, so that the kernels are compiled without Asio.
#include <tutti/buffer.hpp>
#include <tutti/options.hpp>

#include <cstddef>
#include <memory>

namespace train {

/// Rows that lie `row_step` apart, with their elements `column_step` apart.
struct MatrixView {
  const float* data;
  std::size_t row_step;
  std::size_t column_step;
};

/// The arithmetic of a small dense network, on the CPU or on a GPU. Matrices are row-major. Calls
/// take effect in order; on a GPU all but `download` return before they have.
class Kernels {
 public:
  virtual ~Kernels() = default;

  [[nodiscard]] virtual tutti::Memory memory() const = 0;
  /// Where the GPU's work is queued; unset on the CPU.
  [[nodiscard]] virtual tutti::Stream stream() const = 0;

  /// Zeroed.
  virtual std::shared_ptr<float> allocate(std::size_t count) = 0;
  virtual void upload(float* to, const float* from, std::size_t count) = 0;
  virtual void download(float* to, const float* from, std::size_t count) = 0;

  /// out (m by n) = a (m by k) times b (k by n); with `adds`, plus what it held.
  virtual void multiply(float* out, MatrixView a, MatrixView b, std::size_t m, std::size_t n,
                        std::size_t k, bool adds) = 0;
  /// Adds `bias` to every row, and then with `rectify` turns negative values to zero.
  virtual void add_bias(float* values, const float* bias, std::size_t rows, std::size_t width,
                        bool rectify) = 0;
  /// Zeroes each gradient whose activation was not positive.
  virtual void mask(float* gradients, const float* activations, std::size_t count) = 0;
  /// Stochastic gradient descent with momentum.
  virtual void descend(float* weights, float* velocity, const float* gradients, std::size_t count,
                       float rate, float momentum) = 0;
};

std::unique_ptr<Kernels> make_cpu_kernels();
/// Only in a build with CUDA.
std::unique_ptr<Kernels> make_gpu_kernels(int device);

}  // namespace train
