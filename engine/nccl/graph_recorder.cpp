#include "nccl/graph_recorder.hpp"

#include <utility>

#include "nccl/device_backend.hpp"
#include "nccl/enqueue.hpp"

namespace tutti::nccl {
namespace {

void take_calls(core::WorkState& work, const Graph::Part* part) {
  if (part == nullptr) return;
  work.calls = part->calls;
  work.blocks = part->blocks;
}

/// Returns an error if another group of the graph no longer accepts work.
core::MaybeError check_graph_groups(const Graph& graph, const core::GroupState& own) {
  for (const Graph::Part& part : graph.parts) {
    const auto group = part.group.lock();
    if (group.get() == &own) continue;
    core::MaybeError fault =
        group ? group->why_no_work() : core::ErrorInfo{Errc::closed, "the group is gone"};
    if (!fault) continue;
    fault->text = core::format("the graph holds {}, and {}", part.first, fault->text);
    return fault;
  }
  return {};
}

}  // namespace

GraphRecorder::GraphRecorder(DeviceBackend& backend)
    : backend_(backend),
      group_(backend.group()),
      runtime_(group_.runtime()),
      device_(backend.device()) {}

std::shared_ptr<Graph> GraphRecorder::find_capture(core::Lock& lock, StreamHandle stream,
                                                   core::MaybeError& fault) {
  Driver& driver = device_->driver();
  CaptureState capture;
  {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    fault = vendor_fault(driver, driver.query_capture(stream, capture));
  }
  if (!fault && capture.id == 0) {
    fault = core::invalid(
        "stream {} is not capturing; call this between the capture's begin and its end",
        static_cast<const void*>(stream));
  }
  if (fault || backend_.lifecycle().ending()) return nullptr;
  bool is_new = false;
  std::shared_ptr<Graph> graph = device_->graphs().of_capture(capture.id, is_new);
  if (is_new) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    fault = vendor_fault(driver, LiveGraphs::watch(device_, capture.id, stream));
  }
  return graph;
}

void GraphRecorder::convert_to_capture(core::WorkState& work, std::uint64_t id) {
  work.graph_mode = core::GraphMode::captured;
  work.name = "capture";
  work.internal = true;
  device_work(work).capture = id;
  for (core::Call& call : work.calls) group_.sequencer().unnumber(call, Memory::device);
}

[[gnu::noinline]] void GraphRecorder::record(core::Lock& lock, core::WorkState& work) {
  DeviceWork& own = device_work(work);
  const bool is_plan = work.graph_mode == core::GraphMode::planned;
  bool is_new = false;
  const auto graph = is_plan ? plans_.emplace_back(std::make_shared<Graph>())
                             : device_->graphs().of_capture(own.capture, is_new);
  graph->record(work);  // First, since a launch that fails may still have added to the graph.
  if (graph->parts.size() > 1) device_->note_chained_groups();
  if (needs_scratch(work)) device_->note_graph_memory();
  Status status;
  Executable executable = nullptr;
  {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    if (is_new) status = LiveGraphs::watch(device_, own.capture, own.stream);
    if (status.ok()) {
      status = is_plan ? record_plan(work, executable)
                       : enqueue(*device_, backend_.lifecycle().communicator(), work, own.stream);
    }
  }
  device_->queue().end_turn();
  if (is_plan) {
    graph->executable = executable;
    if (!work.done) work.value = std::make_shared<Replayable>(work.group, graph, true);
  }
  // It is on no stream, so a failure of the group may retire it from here on.
  own.stage = DeviceWork::Stage::queued;
  if (status.ok() || group_.failure()) return backend_.poller().retire(work, group_.failure());
  backend_.poller().report(work, status);
}

// Captures on a new stream, since other work may wait for the group's stream meanwhile.
Status GraphRecorder::record_plan(const core::WorkState& work, Executable& executable) {
  Driver& driver = device_->driver();
  StreamHandle stream = nullptr;
  Status status = driver.create_stream(stream, group_.nccl.stream_priority.value_or(0));
  if (!status.ok()) return status;
  status = driver.begin_capture(stream);
  if (status.ok()) {
    status = enqueue(*device_, backend_.lifecycle().communicator(), work, stream);
    const Status ended = driver.end_capture(stream, executable);
    if (status.ok()) status = ended;
  }
  driver.destroy_stream(stream);
  return status;
}

void GraphRecorder::replay(core::Lock& lock, core::WorkState& work, Executable executable) {
  const Replayable& replayable = replayable_of(work);
  const Graph& graph = *replayable.graph;
  device_work(work).executable = replayable.is_plan ? graph.executable : executable;
  if (!group_.why_no_work()) {
    if (const core::MaybeError fault = check_graph_groups(graph, group_)) {
      return runtime_.finish(work, work.make_error(*fault));
    }
  }
  if (!graph.alive && !work.validation_error) {
    work.validation_error = core::invalid(
        "the graph and all its executables have been destroyed; replay through the Capture of the "
        "graph that the executable came from");
  }
  take_calls(work, graph.part_of(group_));
  group_.submit(lock, work);
}

[[gnu::noinline]] void GraphRecorder::start_companions(core::Lock& lock, core::WorkState& replay) {
  DeviceWork& own = device_work(replay);
  for (const Graph::Part& part : graph_of(replay).parts) {
    const auto group = part.group.lock();
    if (group_.failure()) return;
    if (group.get() == &group_) continue;
    if (!group) return group_.fail(*check_graph_groups(graph_of(replay), group_));
    core::WorkRef companion =
        runtime_.make_work(core::WorkKind::operation, replay.name, replay.where);
    companion->group = group;
    companion->memory = Memory::device;
    companion->graph_mode = core::GraphMode::companion;
    companion->on = replay.on;
    companion->after = replay.after;
    companion->timeout = replay.timeout;
    companion->label = replay.label;
    companion->value = replay.value;
    companion->internal = true;
    companion->observed = true;
    take_calls(*companion, &part);
    group->submit(lock, *companion);
    if (companion->error) return group_.fail(core::cause_of(companion->error));
    device_work(*companion).replay = core::WorkRef(replay);
    device_work(*companion).borrowed_event = own.done;
    own.prerequisites.push_back(std::move(companion));
  }
}

// Within a graph, one group's kernels may use the results of another's, or wait for them.
void GraphRecorder::fail_graph_groups() {
  std::vector<std::shared_ptr<core::GroupState>> graph_groups;
  for (const core::WorkState& work : group_.operations()) {
    if (work.graph_mode != core::GraphMode::replayed &&
        work.graph_mode != core::GraphMode::companion)
      continue;
    const Replayable& replayable = replayable_of(work);
    graph_groups.push_back(replayable.group);
    for (const Graph::Part& part : replayable.graph->parts)
      graph_groups.push_back(part.group.lock());
  }
  if (graph_groups.empty()) return;
  core::ErrorInfo cause = *group_.failure();
  cause.text = core::format(
      "rank {} was replaying a graph that also has calls on '{}', which has failed: {}",
      group_.world_rank(group_.rank), group_.name, cause.text);
  for (const auto& group : graph_groups) {
    if (group) group->fail(cause);
  }
}

void GraphRecorder::destroy_plan_soon(std::shared_ptr<Graph> plan) {
  device_->in_background(
      "cuGraphExecDestroy", [this, keep = group_.shared_from_this(), plan = std::move(plan)] {
        core::Lock lock(runtime_);
        if (!backend_.lifecycle().ending() && device_->state() == Device::State::open)
          destroy_plan(lock, *plan);
        if (backend_.lifecycle().ending()) return;  // The teardown does the rest.
        std::erase(plans_, plan);
        runtime_.release_owners(std::move(plan->owners));
      });
}

void GraphRecorder::destroy_plan(core::Lock& lock, Graph& plan) {
  if (Executable executable = std::exchange(plan.executable, nullptr)) {
    const CommLifecycle::UnlockedCall unlocked(backend_.lifecycle(), lock);
    device_->driver().destroy_graph(executable);
  }
}

void GraphRecorder::destroy_plans(Lock& lock) {
  for (const auto& plan : std::vector(plans_)) destroy_plan(lock, *plan);
}

void GraphRecorder::release_plans() {
  for (const auto& plan : std::exchange(plans_, {}))
    runtime_.release_owners(std::move(plan->owners));
}

}  // namespace tutti::nccl
