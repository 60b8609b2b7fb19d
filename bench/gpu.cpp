#include "gpu.hpp"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace bench {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

}  // namespace

tutti::Stream open_gpu(int device) {
  check(cudaSetDevice(device));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::shared_ptr<float> allocate_on_gpu(std::size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)));
  return {static_cast<float*>(memory), cudaFree};
}

void copy_floats(float* to, const float* from, std::size_t count) {
  check(cudaMemcpy(to, from, count * sizeof(float), cudaMemcpyDefault));
  check(cudaStreamSynchronize(nullptr));
}

}  // namespace bench
