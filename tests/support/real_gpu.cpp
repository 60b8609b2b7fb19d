#include <stdexcept>

#include "support/gpu.hpp"

#ifdef TUTTI_HAS_CUDA

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "nccl/driver/libraries.hpp"

namespace test {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
}

class RealGpu final : public Gpu {
 public:
  explicit RealGpu(int device) : device_(device) {
    check(cudaSetDevice(device));
    void* pinned = nullptr;
    check(cudaHostAlloc(&pinned, max_gates * sizeof(unsigned), cudaHostAllocMapped));
    gates_ = static_cast<unsigned*>(pinned);
    check(cudaMalloc(&spare_, 1U << 22U));
    check(cudaStreamCreateWithFlags(&own_, cudaStreamNonBlocking));
  }
  RealGpu(const RealGpu&) = delete;
  RealGpu& operator=(const RealGpu&) = delete;
  ~RealGpu() override {
    for (void* memory : allocations_) cudaFree(memory);
    for (CUstream_st* stream : streams_) cudaStreamDestroy(stream);
    for (CUevent_st* event : events_) cudaEventDestroy(event);
    cudaStreamDestroy(own_);
    cudaFree(spare_);
    cudaFreeHost(gates_);
  }

  void* allocate(std::size_t bytes) override {
    check(cudaMalloc(&allocations_.emplace_back(), bytes));
    return allocations_.back();
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    copy_async(to, from, bytes, own_);
    check(cudaStreamSynchronize(own_));
  }
  void free(void* memory) override {
    std::erase(allocations_, memory);
    check(cudaFree(memory));
  }
  void free_something() override { check(cudaFree(std::exchange(spare_, nullptr))); }

  tutti::Stream make_stream() override {
    check(cudaStreamCreateWithFlags(&streams_.emplace_back(), cudaStreamNonBlocking));
    return streams_.back();
  }
  void copy_async(void* to, const void* from, std::size_t bytes, tutti::Stream stream) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.handle()));
  }
  std::function<void()> hold(tutti::Stream stream) override {
    check(cudaSetDevice(device_));
    const auto wait = reinterpret_cast<decltype(&cuStreamWaitValue32)>(
        ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "cuStreamWaitValue32_v2"));
    unsigned* const gate = gates_ + (used_gates_++ % max_gates);
    *gate = 0;
    if (wait(stream.handle(), reinterpret_cast<CUdeviceptr>(gate), 1, CU_STREAM_WAIT_VALUE_EQ) !=
        CUDA_SUCCESS) {
      throw std::runtime_error("cuStreamWaitValue32 failed");
    }
    return [gate] { std::atomic_ref(*gate).store(1); };
  }
  bool idle(tutti::Stream stream) override {
    return cudaStreamQuery(stream.handle()) == cudaSuccess;
  }
  CUevent_st* record(tutti::Stream stream) override {
    check(cudaEventCreateWithFlags(&events_.emplace_back(), cudaEventDisableTiming));
    check(cudaEventRecord(events_.back(), stream.handle()));
    return events_.back();
  }

  int nccl_sum(ncclComm* comm, void* values, std::size_t count, tutti::Stream stream) override {
    return tutti::nccl::libraries().ncclAllReduce(values, values, count, ncclInt32, ncclSum, comm,
                                                  stream.handle());
  }

  void begin_capture(tutti::Stream stream) override {
    check(cudaSetDevice(device_));
    check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeGlobal));
  }
  CUgraphExec_st* end_capture(tutti::Stream stream) override {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamEndCapture(stream.handle(), &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    check(cudaGraphDestroy(graph));
    return executable;
  }
  void launch(CUgraphExec_st* executable, tutti::Stream stream) override {
    check(cudaGraphLaunch(executable, stream.handle()));
  }
  void destroy(CUgraphExec_st* executable) override { cudaGraphExecDestroy(executable); }

 private:
  static constexpr std::size_t max_gates = 256;

  int device_;
  unsigned* gates_ = nullptr;
  std::size_t used_gates_ = 0;
  void* spare_ = nullptr;
  cudaStream_t own_ = nullptr;
  std::vector<void*> allocations_;
  std::vector<cudaStream_t> streams_;
  std::vector<cudaEvent_t> events_;
};

}  // namespace

std::unique_ptr<Gpu> make_real_gpu(int device) { return std::make_unique<RealGpu>(device); }

}  // namespace test

#else

std::unique_ptr<test::Gpu> test::make_real_gpu(int /*device*/) {
  throw std::runtime_error("this build has no CUDA");
}

#endif
