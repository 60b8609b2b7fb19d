#pragma once

// The benchmark's own use of CUDA and NCCL. In a build without them, all of it throws.

#include <tutti/tutti.hpp>

#include <memory>
#include <span>

#include "operation.hpp"

namespace bench {

/// Selects the device for this thread, and returns a new stream on it.
tutti::Stream open_gpu(int device);
std::shared_ptr<float> allocate_on_gpu(std::size_t count);
/// Between any two kinds of memory. Returns when it is done.
void copy_floats(float* to, const float* from, std::size_t count);

/// The baseline: NCCL as a careful user would call it, on a blocking communicator.
class RawNccl {
 public:
  virtual ~RawNccl() = default;
  /// "2.28.9".
  [[nodiscard]] virtual std::string version() const = 0;
  virtual void enqueue(const Operation& operation, const float* in, float* out) = 0;
  /// Records an event behind all that is enqueued, and spins on it.
  virtual void finish() = 0;
};

asio::awaitable<std::unique_ptr<RawNccl>> make_raw_nccl(tutti::Group group, tutti::Stream stream);

}  // namespace bench
