#include "nccl/device_validation.hpp"

#include <cstdint>

#include "nccl/device_work.hpp"

namespace tutti::nccl {
namespace {

using core::invalid;
using core::MaybeError;
using Place = Allocation::Place;

[[gnu::noinline]] MaybeError inspect(Device& device, const std::byte* data, std::size_t bytes) {
  Driver& driver = device.driver();
  const void* const address = data;
  Allocation found;
  if (MaybeError fault = vendor_fault(driver, driver.inspect(data, found))) return fault;
  if (found.place == Place::host) {
    return invalid(
        "the buffer at {} is given as device memory, but it is host memory or has been freed; pass "
        "host memory as a range, without device_span",
        address);
  }
  if (found.place == Place::device && found.ordinal != device.ordinal()) {
    return invalid("the buffer at {} is on GPU {}, but this engine uses GPU {}; allocate it there",
                   address, found.ordinal, device.ordinal());
  }
  const std::size_t available = found.end - reinterpret_cast<std::uintptr_t>(data);
  if (bytes <= available) return {};
  // Ranges that were reserved one by one can lie side by side, and make one buffer.
  Allocation last;
  if (driver.inspect(data + bytes - 1, last).ok() && last.place == found.place) return {};
  return invalid(
      "the buffer at {} is given as {} bytes, but its allocation ends after {}; check the count",
      address, bytes, available);
}

template <class Byte>
MaybeError check_buffer(Device& device, CheckedBuffers& checked,
                        const core::BufferArg<Byte>& buffer, DataType type) {
  const std::span<const std::byte> bytes(buffer.data, buffer.count * size_of(type));
  if (bytes.empty() || checked.contains(bytes)) return {};
  MaybeError fault = inspect(device, bytes.data(), bytes.size());
  if (!fault) checked.insert(bytes);
  return fault;
}

// Checked here, since NCCL would fail the whole communicator for an unsupported type.
MaybeError check_type(const Device& device, const core::Call& call) {
  if (device.compute_capability() >= 90 || !core::traits(call.kind).reduces ||
      (call.type != DataType::float8_e4m3 && call.type != DataType::float8_e5m2)) {
    return {};
  }
  return invalid("NCCL reduces {} only from sm90 on, and this GPU is sm{}; reduce a wider type",
                 call.type, device.compute_capability());
}

// Asking whether the stream is idle, to skip the event, costs more than the event does.
Status capture_after_stream(Device& device, core::WorkState& work) {
  Event& ready = device_work(work).ready;
  const Status status = device.provide(ready);
  return status.ok() ? device.driver().record_event(ready, work.after.handle()) : status;
}

[[gnu::noinline]] MaybeError refuse_capture(StreamHandle stream, const CaptureState& capture) {
  if (capture.phase == CaptureState::Phase::none) return {};
  const void* const address = stream;
  if (capture.phase == CaptureState::Phase::active) {
    return invalid(
        "stream {} is capturing a CUDA graph; only an operation or a batch with `on` can be "
        "captured, so use that, or call this outside the capture",
        address);
  }
  if (stream != nullptr) {
    return invalid("the capture on stream {} has failed; end it, and begin another", address);
  }
  return invalid(
      "the default stream cannot be used while a blocking stream is capturing a CUDA graph; give "
      "`on` or `after`");
}

}  // namespace

MaybeError check_stream(Driver& driver, StreamHandle stream) {
  CaptureState capture;
  if (MaybeError fault = vendor_fault(driver, driver.query_capture(stream, capture))) return fault;
  return refuse_capture(stream, capture);
}

MaybeError prepare(Device& device, CheckedBuffers& checked, core::WorkState& work,
                   CaptureState& capture) {
  Driver& driver = device.driver();
  for (const core::Call& call : work.calls) {
    if (work.graph_mode == core::GraphMode::replayed) break;
    if (MaybeError fault = check_type(device, call)) return fault;
    if (MaybeError fault = check_buffer(device, checked, call.in, call.type)) return fault;
    if (MaybeError fault = check_buffer(device, checked, call.out, call.type)) return fault;
  }
  if (work.graph_mode == core::GraphMode::planned) return {};
  if (is_per_thread(work.on.handle()) && !device.blocking()) {
    return invalid(
        "`on` is cudaStreamPerThread, but a non-blocking communicator launches from a thread of "
        "NCCL's; give another stream, or use `after`");
  }
  Status status = driver.query_capture(source_stream(work), capture);
  if (capture.phase != CaptureState::Phase::none && status.ok()) [[unlikely]] {
    if (work.custom_launch != nullptr)
      return invalid("it cannot be captured in a CUDA graph; call it outside the capture");
    const bool fits = capture.phase == CaptureState::Phase::active && work.on &&
                      work.graph_mode == core::GraphMode::plain;
    return fits ? MaybeError() : refuse_capture(source_stream(work), capture);
  }
  if (status.ok()) status = device.provide(device_work(work).done);
  if (status.ok() && !work.on) status = capture_after_stream(device, work);
  return vendor_fault(driver, status);
}

}  // namespace tutti::nccl
