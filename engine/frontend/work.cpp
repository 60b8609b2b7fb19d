#include "tutti/work.hpp"

#include "frontend/access.hpp"
#include "nccl/device_backend.hpp"

namespace tutti {
namespace {

core::MaybeError check_ordering(const core::WorkState& work, Stream stream) {
  if (work.work_kind != core::WorkKind::operation || work.memory != Memory::device) {
    return core::invalid("{} is not a device operation; await it instead", work.title());
  }
  if (work.graph_mode == core::GraphMode::captured) {
    return core::invalid(
        "the work was captured in a CUDA graph; order the streams there with an event");
  }
  if (!stream || nccl::is_per_thread(stream.handle())) {
    return core::invalid(
        "the stream is unset or cudaStreamPerThread; give one that means the same on every thread");
  }
  return {};
}

}  // namespace

Work Work::ordered_before(Stream stream) const {
  const detail::WorkRef work = state();
  if (!work->runtime || work->runtime->is_forked_child()) return Work(detail::closed_work());
  core::Runtime& runtime = *work->runtime;
  detail::WorkRef stream_waiter =
      runtime.make_work(core::WorkKind::wait, "ordered_before", work->where);
  stream_waiter->group = work->group;
  stream_waiter->on = stream;
  stream_waiter->timeout = core::Duration::max();  // It ends no later than the work.

  core::Lock lock(runtime);
  if (work->done && work->error) {
    runtime.finish(*stream_waiter, work->error);
  } else if (const core::MaybeError fault = check_ordering(*work, stream)) {
    runtime.finish(*stream_waiter, stream_waiter->make_error(*fault));
  } else if (work->done) {
    runtime.finish(*stream_waiter);
  } else {
    nccl::device_backend(*work->group).launcher().order_before(lock, *work, *stream_waiter);
  }
  return Work(std::move(stream_waiter));
}

Received Work::received(std::size_t index) const noexcept {
  const core::WorkState* work = get();
  if (work == nullptr || !work->done) return {};
  for (const core::Call& call : work->calls) {
    if (call.kind == core::Kind::recv && index-- == 0) return call.received;
  }
  return {};
}

std::uint64_t Work::number() const noexcept {
  const core::WorkState* work = get();
  return work == nullptr || work->calls.empty() ? 0 : work->calls.front().number;
}

bool Work::released() const noexcept {
  const core::WorkState* work = get();
  return work == nullptr || work->released;
}

}  // namespace tutti
