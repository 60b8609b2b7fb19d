// The headers, a coroutine and a kernel in one file, for nvcc.

#include <tutti/testing.hpp>
#include <tutti/tutti.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace {

#ifdef __CUDACC__
__global__ void fill(__half* values) { values[threadIdx.x] = __float2half(1); }
#endif

tutti::net::awaitable<void> job(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join({.device = tutti::local_gpu});
  cudaStream_t stream = nullptr;
  __half* values = nullptr;
  cudaSetDevice(world.device());
  cudaStreamCreate(&stream);
  cudaMalloc(&values, 32 * sizeof(__half));
#ifdef __CUDACC__
  fill<<<1, 32, 0, stream>>>(values);
#endif
  co_await world.all_reduce(tutti::device_span(values, 32), {.after = stream});
  const tutti::Work named = world.barrier();
  co_await named.wait();
}

}  // namespace

int main() { return tutti::run(job); }
