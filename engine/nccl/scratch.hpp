#pragma once

#include <vector>

#include "nccl/driver/driver.hpp"

namespace tutti::nccl {

/// Temporary GPU memory for a launch. It is freed in stream order, behind all that has been
/// enqueued by then. Needs a ContextGuard.
class Scratch {
 public:
  Scratch(Driver& driver, StreamHandle stream) : driver_(driver), stream_(stream) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (std::byte* buffer : buffers_) driver_.free_async(buffer, stream_);
  }

  Status add(std::size_t bytes, std::byte*& buffer) {
    const Status status = driver_.allocate_async(bytes, stream_, buffer);
    if (status.ok()) buffers_.push_back(buffer);
    return status;
  }

 private:
  Driver& driver_;
  StreamHandle stream_;
  std::vector<std::byte*> buffers_;
};

}  // namespace tutti::nccl
