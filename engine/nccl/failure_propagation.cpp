// A work that a stream puts behind a failed one runs on garbage, so its group fails too.

#include <algorithm>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {

using core::ErrorInfo;
using core::text;
using core::WorkState;

// The works of the group in the queue have ended, so only those on the GPU feed a stream.
bool DeviceBackend::is_upstream_of(const WorkState& other) const {
  if (other.graph_mode == core::GraphMode::planned) return false;
  const auto is_ahead = [&](const WorkState& work) {
    const auto& streams = device_work(work).dependent_streams;
    return work.sequence < other.sequence &&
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
           (device_backend(*other).is_upstream_of(work) || device_->graphs().holds(*other));
  };
  if (!device_->chains_groups() && std::ranges::any_of(device_->groups(), is_ahead))
    device_->note_chained_groups();
}

ErrorInfo DeviceBackend::upstream_failure(const WorkState& other) const {
  ErrorInfo cause = *group_.failure();
  cause.text = text("rank ", group_.world_rank(group_.rank), " queued ", other.title(),
                    " on a stream behind a failed work of '", group_.name, "': ", cause.text);
  return cause;
}

void DeviceBackend::propagate_failure() const {
  for (const auto& other : std::vector(device_->groups())) {
    if (other->failure()) continue;
    if (const WorkState* behind = other->operations().find([&](const WorkState& work) {
          return work.memory == Memory::device && is_upstream_of(work);
        })) {
      other->fail(upstream_failure(*behind));
    }
  }
}

void DeviceBackend::inherit_failure(const WorkState& work) {
  for (const auto& other : device_->groups()) {
    const DeviceBackend& backend = device_backend(*other);
    if (other->failure() && backend.is_upstream_of(work))
      return group_.fail(backend.upstream_failure(work));
  }
}

}  // namespace tutti::nccl
