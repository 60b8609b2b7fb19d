#include <cstdint>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {
namespace {

using core::Fault;
using core::invalid;
using Place = Allocation::Place;

Fault vendor_fault(const Driver& driver, const Status& status) {
  if (!status.bad()) return {};
  return core::Cause{Errc::device_error, driver.describe(status)};
}

Fault check_memory(Device& device, const std::byte* data, std::size_t bytes) {
  if (bytes == 0) return {};
  Driver& driver = device.driver();
  const void* const address = data;
  Allocation found;
  if (Fault fault = vendor_fault(driver, driver.inspect(data, found))) return fault;
  if (found.place == Place::host) {
    return invalid("the buffer at ", address,
                   " is given as device memory, but it is host memory "
                   "or has been freed; pass host memory as a range, without device_span");
  }
  if (found.place == Place::device && found.ordinal != device.ordinal()) {
    return invalid("the buffer at ", address, " is on GPU ", found.ordinal,
                   ", but this engine uses GPU ", device.ordinal(), "; allocate it there");
  }
  const std::size_t room = found.end - reinterpret_cast<std::uintptr_t>(data);
  if (bytes <= room) return {};
  // Ranges that were reserved one by one can lie side by side, and make one buffer.
  Allocation last;
  if (driver.inspect(data + bytes - 1, last).ok() && last.place == found.place) return {};
  return invalid("the buffer at ", address, " is given as ", bytes,
                 " bytes, but its allocation ends after ", room, "; check the count");
}

Fault check_buffers(Device& device, const core::WorkState& work) {
  for (const core::Call& call : work.calls) {
    const std::size_t width = size_of(call.type);
    if (Fault fault = check_memory(device, call.in.data, call.in.count * width)) return fault;
    if (call.out.data == call.in.data && call.out.count <= call.in.count) continue;
    if (Fault fault = check_memory(device, call.out.data, call.out.count * width)) return fault;
  }
  return {};
}

Status capture_after_stream(Device& device, core::WorkState& work) {
  DeviceWork& own = device_work(work);
  Driver& driver = device.driver();
  // An idle stream needs no event, and a wait across streams would cost the GPU microseconds.
  Status status = driver.query_stream(work.after.handle());
  own.waits_for_ready = status.pending();
  if (!own.waits_for_ready) return status;
  status = device.provide(own.ready);
  return status.ok() ? driver.record_event(own.ready, work.after.handle()) : status;
}

}  // namespace

Fault check_stream(Driver& driver, StreamHandle stream) {
  bool capturing = false;
  if (Fault fault = vendor_fault(driver, driver.query_capture(stream, capturing))) return fault;
  if (!capturing) return {};
  return invalid("stream ", static_cast<const void*>(stream),
                 " is capturing a CUDA graph, which "
                 "tutti cannot take part in; call it outside the capture");
}

Fault prepare(Device& device, core::WorkState& work) {
  Driver& driver = device.driver();
  if (Fault fault = check_buffers(device, work)) return fault;
  if (Fault fault = check_stream(driver, source_stream(work))) return fault;
  Status status = device.provide(device_work(work).done);
  if (status.ok() && !work.on) status = capture_after_stream(device, work);
  return vendor_fault(driver, status);
}

}  // namespace tutti::nccl
