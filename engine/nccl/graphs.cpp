#include "nccl/graphs.hpp"

#include <algorithm>
#include <iterator>

#include "nccl/device_backend.hpp"

namespace tutti::nccl {

void Graph::record(core::WorkState& work) {
  std::ranges::move(work.owners, std::back_inserter(owners));
  work.owners.clear();
  if (work.calls.empty()) return;
  auto* part = const_cast<Part*>(part_of(*work.group));
  if (part == nullptr) {
    part = &parts.emplace_back();
    part->group = work.group->weak_from_this();
    // The program may launch its own graph with no handle of the group left.
    if (work.graph_mode == core::GraphMode::captured) owners.push_back(work.group);
    part->first = core::format("{} on '{}' from {}:{}", core::traits(work.calls.front().kind).name,
                               work.group->name, work.where.file_name(), work.where.line());
  }
  for (core::Call call : work.calls) {
    if (call.in.layout != call.in.no_layout) call.in.layout += part->blocks.size();
    if (call.out.layout != call.out.no_layout) call.out.layout += part->blocks.size();
    part->calls.push_back(call);
  }
  part->blocks.insert(part->blocks.end(), work.blocks.begin(), work.blocks.end());
}

const Graph::Part* Graph::part_of(const core::GroupState& group) const {
  const auto found =
      std::ranges::find(parts, &group, [](const Part& each) { return each.group.lock().get(); });
  return found == parts.end() ? nullptr : &*found;
}

// NOLINTNEXTLINE(bugprone-exception-escape): as fatal as having no thread at all
Replayable::~Replayable() {
  if (is_plan) device_backend(*group).graphs().destroy_plan_soon(graph);
}

std::shared_ptr<Graph> LiveGraphs::of_capture(std::uint64_t id, bool& is_new) {
  std::shared_ptr<Graph>& graph = graphs_[id];
  is_new = !graph;
  if (is_new) graph = std::make_shared<Graph>();
  return graph;
}

// The callback may make no CUDA call, and dropping the owners could. So it uses the blocking pool.
Status LiveGraphs::watch(const std::shared_ptr<Device>& device, std::uint64_t id,
                         StreamHandle stream) {
  return device->driver().watch_graph(stream, [device, id] {
    device->in_background("the release of a CUDA graph's buffers",
                          [device, id] { device->graphs().on_graph_destroyed(device, id); });
  });
}

void LiveGraphs::on_graph_destroyed(const std::shared_ptr<Device>& device, std::uint64_t id) {
  const core::Lock lock(device->runtime());
  const std::shared_ptr<Graph> graph = std::move(graphs_.extract(id).mapped());
  graph->alive = false;
  device->runtime().release_owners(std::move(graph->owners));
  for (const auto& group : device->groups()) device_backend(*group).lifecycle().resume_reclaim();
}

bool LiveGraphs::holds(const core::GroupState& group) const {
  return std::ranges::any_of(
      graphs_, [&](const auto& entry) { return entry.second->part_of(group) != nullptr; });
}

std::string LiveGraphs::hold_on(const core::GroupState& group) const {
  for (const auto& [id, graph] : graphs_) {
    if (const Graph::Part* part = graph->part_of(group)) {
      return core::format(
          "a live CUDA graph, which has captured {}, still holds the communicator; destroy the "
          "graph and its executables",
          part->first);
    }
  }
  return {};
}

}  // namespace tutti::nccl
