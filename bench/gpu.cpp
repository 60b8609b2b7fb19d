#include "gpu.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <stdexcept>

#include "nccl/driver/libraries.hpp"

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

std::string describe_gpu() {
  int device = 0;
  int version = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&device));
  check(cudaGetDeviceProperties(&properties, device));
  tutti::nccl::libraries().ncclGetVersion(&version);
  return std::string(properties.name) + ", NCCL " + tutti::nccl::version_name(version);
}

std::size_t gpu_memory_in_use() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaDeviceSynchronize());
  check(cudaMemGetInfo(&free, &total));
  return total - free;
}

std::size_t gpu_memory_free() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

std::size_t gpu_memory_in_pools() {
  int device = 0;
  cudaMemPool_t pool = nullptr;
  std::uint64_t of_streams = 0;
  std::uint64_t of_graphs = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetMemPool(&pool, device));
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &of_streams));
  check(cudaDeviceGetGraphMemAttribute(device, cudaGraphMemAttrReservedMemCurrent, &of_graphs));
  return of_streams + of_graphs;
}

std::shared_ptr<void> allocate_on_gpu(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

void copy_with_gpu(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  check(cudaStreamSynchronize(nullptr));
}

std::shared_ptr<CUgraphExec_st> make_graph(tutti::Stream stream,
                                           const std::function<void()>& fill) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeThreadLocal));
  fill();
  check(cudaStreamEndCapture(stream.handle(), &graph));
  check(cudaGraphInstantiate(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
  return {executable, cudaGraphExecDestroy};
}

std::function<void()> hold_stream(tutti::Stream stream) {
  static const auto wait = reinterpret_cast<decltype(&cuStreamWaitValue32)>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "cuStreamWaitValue32_v2"));
  static void* gate = nullptr;
  if (gate == nullptr) check(cudaHostAlloc(&gate, sizeof(unsigned), cudaHostAllocMapped));
  const std::atomic_ref word(*static_cast<unsigned*>(gate));
  word = 0;
  if (wait(stream.handle(), reinterpret_cast<CUdeviceptr>(gate), 1, CU_STREAM_WAIT_VALUE_EQ) !=
      CUDA_SUCCESS) {
    throw std::runtime_error("this GPU cannot make a stream wait for a value");
  }
  return [word] { word = 1; };
}

}  // namespace bench
