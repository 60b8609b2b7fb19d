#pragma once

// The benchmark's own use of CUDA and NCCL. In a build without them, all of it throws.

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "operation.hpp"

struct CUgraphExec_st;  // NOLINT(readability-identifier-naming): CUDA's

namespace bench {

/// Selects the device for this thread, and returns a new stream on it.
tutti::Stream open_gpu(int device);
/// "NVIDIA H200, NCCL 2.28.9", for the selected device.
std::string describe_gpu();
/// The bytes in use on it, by any process, once all its work is done.
std::size_t gpu_memory_in_use();
std::size_t gpu_memory_free();
/// The bytes of those in use that this process's stream-ordered allocator and its graphs keep.
std::size_t gpu_memory_in_pools();
std::shared_ptr<void> allocate_on_gpu(std::size_t bytes);
/// Between any two kinds of memory. Returns when it is done.
void copy_with_gpu(void* to, const void* from, std::size_t bytes);
/// A graph of what `fill` puts on the stream.
std::shared_ptr<CUgraphExec_st> make_graph(tutti::Stream stream, const std::function<void()>& fill);
/// Stalls the stream until the result is called, from any thread. One stream at a time.
std::function<void()> hold_stream(tutti::Stream stream);

/// The baseline: NCCL as a careful user would call it, on a blocking communicator.
class RawNccl {
 public:
  using Id = std::array<std::byte, 128>;
  using Call = std::function<void()>;

  virtual ~RawNccl() = default;
  /// Works out the arguments once. The result enqueues the operation.
  virtual Call bind(const Operation& operation, const void* in, void* out) = 0;
  /// As one NCCL group.
  virtual void enqueue(std::span<const Call> calls) = 0;
  virtual void launch(CUgraphExec_st* graph) = 0;
  /// Records an event behind all that is enqueued, and spins on it.
  virtual void finish() = 0;
  /// Until the result is dropped.
  virtual std::shared_ptr<void> register_memory(const tutti::Buffer& memory) = 0;
};

RawNccl::Id make_raw_id();
std::unique_ptr<RawNccl> make_raw_nccl(const RawNccl::Id& id, int rank, int size,
                                       tutti::Stream stream);

}  // namespace bench
