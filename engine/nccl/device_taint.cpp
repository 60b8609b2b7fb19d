// A work that a stream puts behind a failed one runs on garbage, so its group fails too.

#include <algorithm>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {

using core::Cause;
using core::text;
using core::WorkState;

// The works of the group in the queue have ended, so only those on the GPU feed a stream.
bool DeviceBackend::feeds(const WorkState& other) const {
  if (other.form == core::Form::planned) return false;
  const auto is_ahead = [&](const WorkState& work) {
    const auto& streams = device_work(work).feeds;
    return work.ticket < other.ticket &&
           std::ranges::find(streams, source_stream(other)) != streams.end();
  };
  const WorkState* const launching = device_->queue().launching();
  return launched_.find(is_ahead) != nullptr ||
         (launching != nullptr && launching->backend == this && is_ahead(*launching));
}

// The caller may have launched a graph anywhere.
void DeviceBackend::look_for_chain(const WorkState& work) const {
  const auto is_ahead = [&](const auto& other) {
    return other.get() != &group_ &&
           (device_backend(*other).feeds(work) || device_->graphs().holds(*other));
  };
  if (!device_->chains_groups() && std::ranges::any_of(device_->groups(), is_ahead))
    device_->note_chained_groups();
}

Cause DeviceBackend::taint(const WorkState& other) const {
  Cause cause = *group_.failure();
  cause.text = text("rank ", group_.world_rank(group_.rank), " queued ", other.title(),
                    " on a stream behind a failed work of '", group_.name, "': ", cause.text);
  return cause;
}

void DeviceBackend::spread_taint() const {
  for (const auto& other : std::vector(device_->groups())) {
    if (other->failure()) continue;
    if (const WorkState* behind = other->operations().find(
            [&](const WorkState& work) { return work.memory == Memory::device && feeds(work); })) {
      other->fail(taint(*behind));
    }
  }
}

void DeviceBackend::inherit_taint(const WorkState& work) {
  for (const auto& other : device_->groups()) {
    const DeviceBackend& backend = device_backend(*other);
    if (other->failure() && backend.feeds(work)) return group_.fail(backend.taint(work));
  }
}

}  // namespace tutti::nccl
