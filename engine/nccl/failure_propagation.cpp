#include "nccl/failure_propagation.hpp"

#include <algorithm>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {
namespace {

/// Whether `other` may use the result of a work of `backend` that is on the GPU or being launched.
/// A failed group's queued works have ended already, so they do not count.
bool is_upstream_of(DeviceBackend& backend, const core::WorkState& other) {
  if (other.graph_mode == core::GraphMode::planned) return false;
  const auto is_ahead = [&](const core::WorkState& work) {
    const auto& streams = device_work(work).dependent_streams;
    return work.sequence < other.sequence &&
           std::ranges::find(streams, source_stream(other)) != streams.end();
  };
  const core::WorkState* const launching = backend.device()->queue().launching();
  return backend.poller().launched().find(is_ahead) != nullptr ||
         (launching != nullptr && launching->backend == &backend && is_ahead(*launching));
}

core::ErrorInfo upstream_failure(const core::GroupState& failed, const core::WorkState& behind) {
  core::ErrorInfo cause = *failed.failure();
  cause.text =
      core::format("rank {} queued {} on a stream behind a failed work of '{}': {}",
                   failed.world_rank(failed.rank), behind.title(), failed.name, cause.text);
  return cause;
}

}  // namespace

// The caller may have launched a live graph on any stream.
[[gnu::noinline]] void detect_chained_groups(const DeviceBackend& backend,
                                             const core::WorkState& work) {
  Device& device = *backend.device();
  const auto is_ahead = [&](const auto& other) {
    return other.get() != &backend.group() &&
           (is_upstream_of(device_backend(*other), work) || device.graphs().holds(*other));
  };
  if (!device.chains_groups() && std::ranges::any_of(device.groups(), is_ahead))
    device.note_chained_groups();
}

void propagate_failure(DeviceBackend& failed) {
  for (const auto& other : std::vector(failed.device()->groups())) {
    if (other->failure()) continue;
    if (const core::WorkState* behind = other->operations().find([&](const core::WorkState& work) {
          return work.memory == Memory::device && is_upstream_of(failed, work);
        })) {
      other->fail(upstream_failure(failed.group(), *behind));
    }
  }
}

[[gnu::noinline]] void inherit_failure(const DeviceBackend& backend, const core::WorkState& work) {
  for (const auto& other : backend.device()->groups()) {
    if (other->failure() && is_upstream_of(device_backend(*other), work))
      return backend.group().fail(upstream_failure(*other, work));
  }
}

}  // namespace tutti::nccl
