#pragma once

// CUDA's streams and events, through torch's interface to any device. That needs no CUDA headers.

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>

#include "tutti/options.hpp"

namespace tutti::pytorch {

c10::Stream current_stream(c10::Device device);
c10::Stream pooled_stream(c10::Device device);
Stream handle_of(c10::Stream stream);

/// Records an event on `stream`. Releasing it returns it to a pool and makes no CUDA call, so the
/// garbage collector may do that on any thread.
std::shared_ptr<const c10::Event> record_event(c10::Stream stream);

}  // namespace tutti::pytorch
