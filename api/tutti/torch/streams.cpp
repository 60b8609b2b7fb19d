#include "tutti/torch/streams.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <mutex>
#include <vector>

#include "tutti/torch/per_process.hpp"

namespace tutti::pytorch {
namespace {

struct EventPool {
  std::mutex mutex;
  std::map<c10::DeviceIndex, std::vector<c10::Event*>> unused;
};

}  // namespace

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Stream pooled_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

Stream handle_of(c10::Stream stream) { return static_cast<CUstream_st*>(stream.native_handle()); }

std::shared_ptr<const c10::Event> record_event(c10::Stream stream) {
  auto& pool = per_process<EventPool>();
  std::unique_lock lock(pool.mutex);
  std::vector<c10::Event*>& unused = pool.unused[stream.device_index()];
  if (unused.empty()) unused.push_back(new c10::Event(stream.device_type()));
  c10::Event* const taken = unused.back();
  unused.pop_back();
  lock.unlock();
  const std::shared_ptr<c10::Event> event(taken, [&pool, &unused](c10::Event* own) {
    const std::scoped_lock relocked(pool.mutex);
    unused.push_back(own);
  });
  event->record(stream);
  return event;
}

}  // namespace tutti::pytorch
