#include "tutti/graph.hpp"

#include "core/validate.hpp"
#include "frontend/access.hpp"
#include "nccl/device_backend.hpp"

namespace tutti {
namespace {

Work start_replay(const std::shared_ptr<nccl::Replayable>& state, nccl::Executable executable,
                  const Options& options, CallSite where) {
  if (!state || !detail::usable(state->group)) return detail::closed();
  detail::WorkRef work =
      detail::make_work(state->group, core::WorkKind::operation, "replay", where);
  work->memory = Memory::device;
  work->graph_mode = core::GraphMode::replayed;
  work->value = state;
  core::check_start_options(*work, options);
  core::set_options(*work, options);
  if (!state->is_plan && executable == nullptr) {
    core::refuse(*work, core::invalid("the executable is null; instantiate the graph first"));
  }
  {
    core::Lock lock(*work->runtime);
    if (state->group->backend(Memory::device) != nullptr) {
      nccl::device_backend(*state->group).graphs().replay(lock, *work, executable);
    } else {
      state->group->submit(lock, *work);  // The group failed in its set-up, and reports that.
    }
  }
  return detail::Access::make<Work>(std::move(work));
}

}  // namespace

template <>
Plan detail::make_value<Plan>(const std::shared_ptr<void>& value) {
  return Access::make<Plan>(std::static_pointer_cast<nccl::Replayable>(value));
}

Capture Group::capture(Stream stream) const {
  if (!detail::usable(state_)) return {};
  core::MaybeError fault;
  std::shared_ptr<nccl::Graph> graph;
  core::Lock lock(state_->runtime());
  if (!state_->why_no_device.empty()) {
    fault = core::invalid("it needs a GPU, but {}", state_->why_no_device);
  } else if (!state_->why_no_work()) {
    graph = nccl::device_backend(*state_).graphs().find_capture(lock, stream.handle(), fault);
  }
  if (fault)
    throw Error(fault->code, core::format("capture on '{}': {}", state_->name, fault->text));
  // If the group accepts no work, the replay reports why.
  if (!graph) graph = std::make_shared<nccl::Graph>();
  return detail::Access::make<Capture>(std::make_shared<nccl::Replayable>(state_, graph, false));
}

Work Capture::replay(CUgraphExec_st* executable, const Options& options, CallSite where) const {
  return start_replay(state_, executable, options, where);
}

Work Plan::start(const Options& options, CallSite where) const {
  return start_replay(state_, nullptr, options, where);
}

}  // namespace tutti
