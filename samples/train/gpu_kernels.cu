#include <stdexcept>
#include <string>

#include "kernels.hpp"

namespace train {
namespace {

using std::size_t;

void check(cudaError_t result) {
  if (result != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

__device__ size_t thread_index() { return (size_t{blockIdx.x} * blockDim.x) + threadIdx.x; }

__global__ void multiply_kernel(size_t count, float* out, MatrixView a, MatrixView b, size_t n,
                                size_t k, bool adds) {
  const size_t i = thread_index();
  if (i >= count) return;
  float sum = adds ? out[i] : 0;
  for (size_t p = 0; p < k; ++p) {
    sum += a.data[(i / n * a.row_step) + (p * a.column_step)] *
           b.data[(p * b.row_step) + (i % n * b.column_step)];
  }
  out[i] = sum;
}

__global__ void bias_kernel(size_t count, float* values, const float* bias, size_t width,
                            bool rectify) {
  const size_t i = thread_index();
  if (i >= count) return;
  const float value = values[i] + bias[i % width];
  values[i] = rectify ? fmaxf(value, 0) : value;
}

__global__ void mask_kernel(size_t count, float* gradients, const float* activations) {
  const size_t i = thread_index();
  if (i < count && activations[i] <= 0) gradients[i] = 0;
}

__global__ void descend_kernel(size_t count, float* weights, float* velocity,
                               const float* gradients, float rate, float momentum) {
  const size_t i = thread_index();
  if (i >= count) return;
  velocity[i] = (momentum * velocity[i]) + gradients[i];
  weights[i] -= rate * velocity[i];
}

/// Each call selects the device, since it may come from any thread.
class GpuKernels final : public Kernels {
 public:
  explicit GpuKernels(int device) : device_(device) {
    check(cudaSetDevice(device_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    // Loading a kernel at its first launch can wait for a running collective, so load them now.
    cudaFuncAttributes unused;
    check(cudaFuncGetAttributes(&unused, multiply_kernel));
    check(cudaFuncGetAttributes(&unused, bias_kernel));
    check(cudaFuncGetAttributes(&unused, mask_kernel));
    check(cudaFuncGetAttributes(&unused, descend_kernel));
  }
  GpuKernels(const GpuKernels&) = delete;
  GpuKernels& operator=(const GpuKernels&) = delete;
  ~GpuKernels() override { cudaStreamDestroy(stream_); }

  tutti::Memory memory() const override { return tutti::Memory::device; }
  tutti::Stream stream() const override { return stream_; }

  std::shared_ptr<float> allocate(size_t count) override {
    check(cudaSetDevice(device_));
    float* values = nullptr;
    check(cudaMalloc(&values, count * sizeof(float)));
    std::shared_ptr<float> owner(values, cudaFree);
    check(cudaMemsetAsync(values, 0, count * sizeof(float), stream_));
    return owner;
  }

  // The sources are pageable, so CUDA has copied them by the time that this returns.
  void upload(float* to, const float* from, size_t count) override {
    check(cudaSetDevice(device_));
    check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, stream_));
  }

  void download(float* to, const float* from, size_t count) override {
    upload(to, from, count);
    check(cudaStreamSynchronize(stream_));
  }

  void multiply(float* out, MatrixView a, MatrixView b, size_t m, size_t n, size_t k,
                bool adds) override {
    launch(multiply_kernel, m * n, out, a, b, n, k, adds);
  }
  void add_bias(float* values, const float* bias, size_t rows, size_t width,
                bool rectify) override {
    launch(bias_kernel, rows * width, values, bias, width, rectify);
  }
  void mask(float* gradients, const float* activations, size_t count) override {
    launch(mask_kernel, count, gradients, activations);
  }
  void descend(float* weights, float* velocity, const float* gradients, size_t count, float rate,
               float momentum) override {
    launch(descend_kernel, count, weights, velocity, gradients, rate, momentum);
  }

 private:
  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, size_t count, Arguments... arguments) {
    constexpr unsigned threads = 128;
    check(cudaSetDevice(device_));
    kernel<<<static_cast<unsigned>((count / threads) + 1), threads, 0, stream_>>>(count,
                                                                                  arguments...);
    check(cudaGetLastError());
  }

  int device_;
  cudaStream_t stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernels> make_gpu_kernels(int device) {
  return std::make_unique<GpuKernels>(device);
}

}  // namespace train
