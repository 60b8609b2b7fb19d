#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "tutti/options.hpp"

// NOLINTBEGIN(readability-identifier-naming): CUDA's
struct CUevent_st;
struct CUgraphExec_st;
struct ncclComm;
// NOLINTEND(readability-identifier-naming)

namespace test {

/// What a user's own CUDA code would do, on a real GPU or on the fake one.
class Gpu {
 public:
  virtual ~Gpu() = default;

  /// Freed when the Gpu is, or by `free`, since freeing waits for every kernel.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Between any two kinds of memory, at once, whatever the streams hold.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// These wait for all streams, as cudaFree does.
  virtual void free(void* memory) = 0;
  virtual void free_something() = 0;

  virtual tutti::Stream make_stream() = 0;
  virtual void copy_async(void* to, const void* from, std::size_t bytes, tutti::Stream stream) = 0;
  /// Stalls the stream until the result is called.
  virtual std::function<void()> hold(tutti::Stream stream) = 0;
  virtual bool idle(tutti::Stream stream) = 0;
  /// A new event, recorded on the stream.
  virtual CUevent_st* record(tutti::Stream stream) = 0;

  /// Sums ints in place, as a library with its own NCCL calls would. Returns NCCL's result.
  virtual int nccl_sum(ncclComm* comm, void* values, std::size_t count, tutti::Stream stream) = 0;

  /// In the global mode, which calls on other threads can spoil.
  virtual void begin_capture(tutti::Stream stream) = 0;
  /// Instantiates the graph, and destroys all but the executable. Throws if the capture was spoilt.
  virtual CUgraphExec_st* end_capture(tutti::Stream stream) = 0;
  virtual void launch(CUgraphExec_st* executable, tutti::Stream stream) = 0;
  virtual void destroy(CUgraphExec_st* executable) = 0;
};

/// A graph of the test's own, with what `fill` puts on the stream.
class Graph {
 public:
  Graph(Gpu& gpu, tutti::Stream stream, const std::function<void()>& fill) : gpu_(gpu) {
    gpu.begin_capture(stream);
    fill();
    executable = gpu.end_capture(stream);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { destroy(); }

  void destroy() {
    if (executable != nullptr) gpu_.destroy(std::exchange(executable, nullptr));
  }

  CUgraphExec_st* executable = nullptr;

 private:
  Gpu& gpu_;
};

/// Throws in a build without CUDA.
std::unique_ptr<Gpu> make_real_gpu(int device);

}  // namespace test
