#include <tutti/tutti.hpp>

#include <cuda_runtime_api.h>

#include <cstdint>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

constexpr std::size_t layers = 4;
constexpr std::size_t layer_bytes = 1 << 20;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

asio::awaitable<void> job(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join({.device = tutti::local_gpu});
  check(cudaSetDevice(world.device()));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* memory = nullptr;
  check(cudaMalloc(&memory, layers * layer_bytes));
  const std::shared_ptr<void> owner(memory, cudaFree);

  std::vector<tutti::Work> sums;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    std::uint8_t* gradients = static_cast<std::uint8_t*>(memory) + (layer * layer_bytes);
    check(cudaMemsetAsync(gradients, 1, layer_bytes, stream));  // your kernels go here
    sums.push_back(world.all_reduce(tutti::device_span(gradients, layer_bytes), {.after = stream}));
  }
  for (const tutti::Work& sum : sums) co_await sum.wait();

  std::uint8_t first = 0;
  check(cudaMemcpy(&first, memory, 1, cudaMemcpyDeviceToHost));
  check(cudaStreamDestroy(stream));
  std::cout << "rank " << world.rank() << " has " << int{first} << '\n';
}

}  // namespace

int main() { return tutti::run(job); }
