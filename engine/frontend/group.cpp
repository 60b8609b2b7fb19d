#include "tutti/group.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/util/error_data.hpp"
#include "core/validate.hpp"
#include "frontend/access.hpp"
#include "host/host_backend.hpp"
#include "lifecycle/group_init.hpp"
#include "nccl/custom_launches.hpp"
#include "nccl/device_backend.hpp"

namespace tutti {
namespace {

using core::GroupState;
using core::Lock;
using core::WorkKind;
using detail::Access;
using detail::closed;
using detail::make_work;
using detail::submit;
using detail::usable;
using detail::WorkRef;
using GroupPtr = std::shared_ptr<GroupState>;

Work connect_to(const GroupPtr& group, std::vector<int> peers, bool everyone,
                const Options& options, CallSite where) {
  WorkRef work = make_work(group, WorkKind::operation, "connect", where);
  std::ranges::sort(peers);
  peers.erase(std::ranges::unique(peers).begin(), peers.end());
  core::check_peers(*work, peers);
  work->memory = group->why_no_device.empty() ? Memory::device : Memory::host;
  // A group that failed while it was being made may have no backend for the GPU.
  if (!work->validation_error && group->backend(work->memory) != nullptr) {
    group->backend(work->memory)->plan_connect(*work, peers, everyone);
    const Lock lock(group->runtime());
    static_cast<host::HostBackend&>(*group->backend(Memory::host)).request_links(peers);
  }
  core::set_options(*work, options);
  return submit(std::move(work));
}

/// A device collective that has no buffers of the caller's.
WorkRef make_bufferless_work(const GroupPtr& group, core::Kind kind, const Options& options,
                             CallSite where) {
  WorkRef work = make_work(group, WorkKind::operation, core::traits(kind).name, where);
  work->memory = Memory::device;
  work->calls.push_back({.kind = kind, .tag = options.tag});
  core::set_options(*work, options);
  if (!group->why_no_device.empty())
    core::refuse(*work, core::invalid("it needs a GPU, but {}", group->why_no_device));
  return work;
}

int count_replacements(const GroupState& group) {
  const auto* const engine = lifecycle::EngineState::of(group.runtime());
  const auto job = engine != nullptr ? engine->job_of(group) : nullptr;
  return job == nullptr ? 0 : static_cast<int>(job->view_changes().replacements().size());
}

}  // namespace

template <>
Group detail::make_value<Group>(const std::shared_ptr<void>& value) {
  return value ? Access::make<Group>(std::static_pointer_cast<GroupState>(value)) : Group();
}

template <>
Buffer detail::make_value<Buffer>(const std::shared_ptr<void>& value) {
  return *static_cast<const Buffer*>(value.get());
}

Group::Group(GroupPtr state) noexcept
    : state_(std::move(state)),
      rank_(state_->rank),
      size_(state_->size()),
      local_rank_(state_->local_rank),
      device_(state_->device) {}

int Group::world_rank(int rank) const {
  if (rank >= 0 && rank < size_) return state_->world_rank(rank);
  throw Error(
      Errc::invalid_argument,
      core::format("world_rank: rank {} is not in this group of {}; give one from 0 to size() - 1",
                   rank, size_));
}

Work Group::connect(const Options& options, CallSite where) const {
  if (!usable(state_)) return closed();
  std::vector<int> everyone(static_cast<std::size_t>(size_));
  std::iota(everyone.begin(), everyone.end(), 0);
  return connect_to(state_, std::move(everyone), true, options, where);
}

Work Group::connect(std::span<const int> peers, const Options& options, CallSite where) const {
  if (!usable(state_)) return closed();
  return connect_to(state_, {peers.begin(), peers.end()}, false, options, where);
}

BasicWork<Buffer> Group::allocate(std::size_t count, DataType type, const Options& options,
                                  CallSite where) const {
  if (!usable(state_)) return closed<BasicWork<Buffer>>();
  WorkRef work = make_work(state_, WorkKind::local, "allocate", where);
  core::set_options(*work, options);
  core::check_allocation(*work, count, type);
  const Buffer shape(nullptr, count, type, Memory::device);
  core::Runtime& runtime = state_->runtime();
  const Lock lock(runtime);
  if (const core::MaybeError fault =
          work->validation_error ? work->validation_error : state_->why_no_work()) {
    runtime.finish(*work, work->make_error(*fault));
  } else if (count == 0) {
    work->value = std::make_shared<Buffer>(shape);
    runtime.finish(*work);
  } else {
    runtime.track(*work);
    nccl::device_backend(*state_).memory().allocate(*work, shape);
  }
  return Access::make<BasicWork<Buffer>>(std::move(work));
}

BasicWork<Buffer> Group::allocate_symmetric(std::size_t count, DataType type,
                                            const Options& options, CallSite where) const {
  if (!usable(state_)) return closed<BasicWork<Buffer>>();
  WorkRef work = make_bufferless_work(state_, core::Kind::allocate_symmetric, options, where);
  work->calls.front().type = type;
  work->calls.front().out.each = count;
  core::check_allocation(*work, count, type);
  nccl::allocate_at_launch(*work);
  return submit<BasicWork<Buffer>>(std::move(work));
}

Work Group::lend(std::function<int(ncclComm*, CUstream_st*)> function, const Options& options,
                 CallSite where) const {
  if (!usable(state_)) return closed();
  WorkRef work = make_bufferless_work(state_, core::Kind::with_nccl, options, where);
  nccl::lend_at_launch(*work, std::move(function));
  return submit(std::move(work));
}

Work Group::flush(const Options& options, CallSite where) const {
  if (!usable(state_)) return closed();
  WorkRef work = make_work(state_, WorkKind::wait, "flush", where);
  core::set_options(*work, options);
  if (!options.timeout) work->timeout = core::Duration::max();  // The works have their own.
  const Lock lock(state_->runtime());
  if (const core::MaybeError& refusal = work->validation_error) {
    state_->runtime().finish(*work, work->make_error(*refusal));
  } else {
    state_->flush(*work);
  }
  return Access::make<Work>(std::move(work));
}

Work Group::failed(CallSite where) const {
  if (!usable(state_)) return closed();
  WorkRef work = make_work(state_, WorkKind::wait, "failed", where);
  work->timeout = core::Duration::max();
  const Lock lock(state_->runtime());
  state_->await_failure(*work);
  return Access::make<Work>(std::move(work));
}

Error Group::error() const {
  if (!usable(state_)) return state_ ? detail::closed_work()->error : Error();
  const Lock lock(state_->runtime());
  core::mark_seen(state_->error());
  return state_->error();
}

BasicWork<Group> Group::split(int color, int key, const GroupOptions& options,
                              CallSite where) const {
  if (!usable(state_)) return closed<BasicWork<Group>>();
  WorkRef work = make_work(state_, WorkKind::lifecycle, "split", where);
  Lock lock(state_->runtime());
  lifecycle::start_split(lock, *work, color, key, options);
  return Access::make<BasicWork<Group>>(std::move(work));
}

BasicWork<Group> Group::subgroup(const detail::SizeList& ranks, const GroupOptions& options,
                                 CallSite where) const {
  if (!usable(state_)) return closed<BasicWork<Group>>();
  std::vector<std::size_t> list(ranks.size());
  for (std::size_t i = 0; i < list.size(); ++i) list[i] = ranks[i];
  WorkRef work = make_work(state_, WorkKind::lifecycle, "subgroup", where);
  Lock lock(state_->runtime());
  lifecycle::start_subgroup(lock, *work, list, options);
  return Access::make<BasicWork<Group>>(std::move(work));
}

BasicWork<Group> Group::recover(const RecoverOptions& options, CallSite where) const {
  if (!usable(state_)) return closed<BasicWork<Group>>();
  WorkRef work = make_work(state_, WorkKind::lifecycle, "recover", where);
  Lock lock(state_->runtime());
  lifecycle::start_recover(lock, *work, options);
  return Access::make<BasicWork<Group>>(std::move(work));
}

const Recovery& Group::recovery() const noexcept {
  static constinit const Recovery none;
  return state_ ? state_->recovery : none;
}

int Group::replacements_waiting() const {
  if (!usable(state_) || !state_->is_world) return 0;
  const Lock lock(state_->runtime());
  return count_replacements(*state_);
}

Work Group::replacement_arrived(CallSite where) const {
  if (!usable(state_)) return closed();
  WorkRef work = make_work(state_, WorkKind::wait, "replacement_arrived", where);
  work->timeout = core::Duration::max();
  core::Runtime& runtime = state_->runtime();
  const Lock lock(runtime);
  if (!state_->is_world) {
    runtime.finish(*work, work->make_error(core::invalid(
                              "only a group from join admits replacements; wait on that one")));
  } else if (count_replacements(*state_) != 0) {
    runtime.finish(*work);
  } else {
    state_->await_replacement(*work);
  }
  return Access::make<Work>(std::move(work));
}

}  // namespace tutti
