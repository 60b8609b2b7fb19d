#include "tutti/torch/groups.hpp"

#include <algorithm>
#include <list>
#include <numeric>
#include <utility>

#include "tutti/torch/engines.hpp"
#include "tutti/torch/errors.hpp"
#include "tutti/torch/per_process.hpp"
#include "tutti/torch/streams.hpp"

namespace tutti::pytorch {
namespace {

struct GroupRegistry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Groups>> entries;
};

}  // namespace

std::shared_ptr<Groups> Groups::make(Group host, std::string name, std::vector<int> world_ranks) {
  auto made = std::make_shared<Groups>();
  made->host_ = {std::move(host), std::make_shared<std::vector<int>>(std::move(world_ranks))};
  made->name_ = std::move(name);
  auto& registry = per_process<GroupRegistry>();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.entries, [](const auto& entry) { return entry.expired(); });
  registry.entries.push_back(made);
  return made;
}

std::vector<std::shared_ptr<Groups>> Groups::all() {
  auto& registry = per_process<GroupRegistry>();
  const std::scoped_lock lock(registry.mutex);
  std::vector<std::shared_ptr<Groups>> live;
  for (const std::weak_ptr<Groups>& entry : registry.entries) {
    if (auto groups = entry.lock()) live.push_back(std::move(groups));
  }
  return live;
}

// A job has a GPU on all its ranks or on none, so these ranks make a job of their own.
Groups::Member Groups::join_gpu(c10::Device device, const std::vector<int>& ranks,
                                Timeout timeout) const {
  const std::vector<int>& outer = *host_.world_ranks;
  auto world_ranks = std::make_shared<std::vector<int>>();
  for (const int rank : ranks) {
    const int in_job = host_.group.world_rank(rank);
    world_ranks->push_back(outer.empty() ? in_job : outer.at(static_cast<std::size_t>(in_job)));
  }
  const Group meeting = result_of(
      host_.group.subgroup(ranks, {.name = name_, .op_timeout = timeout}, hooks().call_site()),
      outer);
  std::exception_ptr failure;
  const auto all_gather = [&](std::span<const std::byte> mine, std::span<std::byte> all) {
    try {
      block_on(meeting.all_gather(mine, all, {.label = "connecting the GPUs"}, hooks().call_site()),
               outer);
    } catch (...) {
      failure = std::current_exception();
      throw;
    }
  };
  const BasicWork<Group> joining = engine_for(device.index())
                                       .join({.rank = meeting.rank(),
                                              .size = meeting.size(),
                                              .device = device.index(),
                                              .timeout = timeout,
                                              .name = name_,
                                              .all_gather = all_gather});
  if (failure) std::rethrow_exception(failure);
  return {result_of(joining, *world_ranks), world_ranks, pooled_stream(device)};
}

const Groups::Member& Groups::on_gpu(c10::Device device, int peer, Timeout timeout) {
  if (const std::optional<c10::Device> used = gpu(); used && *used != device) {
    refuse(c10::str("a tensor is on ", device, ", but '", name_, "' uses ", *used,
                    " on this rank; move it there, or make another group for it"));
  }
  if (const auto found = by_peer_.find(peer); found != by_peer_.end()) return found->second;
  const int own = host_.group.rank();
  std::vector ranks{std::min(own, peer), std::max(own, peer)};
  if (peer == no_peer) {
    ranks.resize(static_cast<std::size_t>(host_.group.size()));
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  Member member = join_gpu(device, ranks, timeout);
  const std::scoped_lock lock(mutex_);
  return by_peer_.emplace(peer, std::move(member)).first->second;
}

void Groups::connect_eagerly(c10::Device device, Timeout timeout) {
  on_gpu(device, no_peer, timeout);
  is_eager_ = true;
}

std::optional<c10::Device> Groups::gpu() const {
  const std::scoped_lock lock(mutex_);
  if (by_peer_.empty()) return {};
  return c10::Device(at::kCUDA,
                     static_cast<c10::DeviceIndex>(by_peer_.begin()->second.group.device()));
}

std::vector<Groups::Member> Groups::members() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Member> each{host_};
  for (const auto& [peer, member] : by_peer_) each.push_back(member);
  return each;
}

Error Groups::error() const {
  for (const Member& member : members()) {
    const Error error = member.group.error();
    if (error && error.code() != Errc::closed) return with_world_ranks(error, *member.world_ranks);
  }
  return {};
}

bool Groups::is_recoverable() const {
  return std::ranges::any_of(members(),
                             [](const Member& each) { return each.group.error().recoverable(); });
}

void Groups::flush(Timeout timeout) const {
  for (const Member& member : members()) {
    try {
      block_on(member.group.flush({.timeout = timeout}, hooks().call_site()), *member.world_ranks);
    } catch (const BackendError& failure) {
      if (failure.error().code() != Errc::closed) throw;
    }
  }
}

void Groups::abort(std::string_view reason) const {
  for (const Member& member : members()) member.group.abort(reason);
}

void Groups::shut_down(Timeout timeout) const {
  std::list<std::pair<BasicWork<ShutdownReport>, WorldRanks>> shutdowns;
  for (const Member& member : members())
    shutdowns.emplace_back(member.group.shutdown(timeout), member.world_ranks);
  Error first;
  for (const auto& [shutdown, world_ranks] : shutdowns) {
    const ShutdownReport report = result_of(shutdown);
    if (!report.clean() && !first) first = with_world_ranks(report.cut_off().front(), *world_ranks);
  }
  Operation::reap_all();
  if (first) throw BackendError(first);
}

}  // namespace tutti::pytorch
