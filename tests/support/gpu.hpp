#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "tutti/options.hpp"

namespace test {

/// What a user's own CUDA code would do, on a real GPU or on the fake one.
class Gpu {
 public:
  virtual ~Gpu() = default;

  /// Freed when the Gpu is, since freeing waits for every kernel.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Between any two kinds of memory, at once, whatever the streams hold.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for all streams, as cudaFree does.
  virtual void free_something() = 0;

  virtual tutti::Stream make_stream() = 0;
  virtual void copy_async(void* to, const void* from, std::size_t bytes, tutti::Stream stream) = 0;
  /// Stalls the stream until the result is called.
  virtual std::function<void()> hold(tutti::Stream stream) = 0;
  virtual bool idle(tutti::Stream stream) = 0;
};

/// Throws in a build without CUDA.
std::unique_ptr<Gpu> make_real_gpu(int device);

}  // namespace test
