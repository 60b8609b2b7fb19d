#include <algorithm>
#include <vector>

#include "kernels.hpp"

namespace train {
namespace {

class CpuKernels final : public Kernels {
 public:
  [[nodiscard]] tutti::Memory memory() const override { return tutti::Memory::host; }
  [[nodiscard]] tutti::Stream stream() const override { return {}; }

  std::shared_ptr<float> allocate(std::size_t count) override {
    const auto values = std::make_shared<std::vector<float>>(count);
    return {values, values->data()};
  }
  void upload(float* to, const float* from, std::size_t count) override {
    std::copy_n(from, count, to);
  }
  void download(float* to, const float* from, std::size_t count) override {
    std::copy_n(from, count, to);
  }

  void multiply(float* out, MatrixView a, MatrixView b, std::size_t m, std::size_t n, std::size_t k,
                bool adds) override {
    if (b.column_step != 1) b = pack(b, k, n);
    if (!adds) std::fill_n(out, m * n, 0.0F);
    for (std::size_t i = 0; i < m; ++i) {
      for (std::size_t p = 0; p < k; ++p) {
        const float factor = a.data[(i * a.row_step) + (p * a.column_step)];
        if (factor == 0) continue;  // Half the pixels are black, and half the activations zero.
        const float* const row = b.data + (p * b.row_step);
        for (std::size_t j = 0; j < n; ++j) out[(i * n) + j] += factor * row[j];
      }
    }
  }

  void add_bias(float* values, const float* bias, std::size_t rows, std::size_t width,
                bool rectify) override {
    for (float* row = values; row != values + (rows * width); row += width) {
      for (std::size_t j = 0; j < width; ++j) {
        row[j] = rectify ? std::max(row[j] + bias[j], 0.0F) : row[j] + bias[j];
      }
    }
  }

  void mask(float* gradients, const float* activations, std::size_t count) override {
    for (std::size_t i = 0; i < count; ++i) gradients[i] = activations[i] > 0 ? gradients[i] : 0;
  }

  void descend(float* weights, float* velocity, const float* gradients, std::size_t count,
               float rate, float momentum) override {
    for (std::size_t i = 0; i < count; ++i) {
      velocity[i] = (momentum * velocity[i]) + gradients[i];
      weights[i] -= rate * velocity[i];
    }
  }

 private:
  MatrixView pack(MatrixView matrix, std::size_t rows, std::size_t columns) {
    packed_.resize(rows * columns);
    for (std::size_t i = 0; i < packed_.size(); ++i) {
      packed_[i] =
          matrix.data[(i / columns * matrix.row_step) + (i % columns * matrix.column_step)];
    }
    return {packed_.data(), columns, 1};
  }

  std::vector<float> packed_;
};

}  // namespace

std::unique_ptr<Kernels> make_cpu_kernels() { return std::make_unique<CpuKernels>(); }

}  // namespace train
