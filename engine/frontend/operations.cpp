// How a group's operation becomes a work: by the general path, or by the short one for small calls.

#include <array>
#include <new>
#include <utility>

#include "core/plain_call.hpp"
#include "core/validate.hpp"
#include "frontend/access.hpp"
#include "host/host_backend.hpp"
#include "nccl/custom_launches.hpp"
#include "os/memory_reserve.hpp"
#include "tutti/group.hpp"

namespace tutti {
namespace detail {
namespace {

using GroupHandle = std::shared_ptr<core::GroupState>;

/// How long a call waits for peers that make it at the same time, before it becomes pending.
constexpr core::Duration max_wait = std::chrono::microseconds(1);
/// Long enough for another core to switch ranks.
constexpr core::Duration max_wait_on_shared_core = std::chrono::microseconds(4);
/// So that the wait ends even if the clock stands still.
constexpr int max_looks = 2048;
/// Reading the clock takes as long as many looks, and would delay noticing the peers.
constexpr int looks_per_tick = 64;

/// Yielding to a rank that waits for the same peers would only cost two switches.
bool should_stop_waiting(const core::Runtime& runtime, const host::Region& region,
                         core::Duration waited) {
  if (!runtime.shares_core) return waited > max_wait;
  return waited > max_wait_on_shared_core || region.waits_for_own_cpu();
}

[[gnu::cold, gnu::noinline]] void fail_for_lack_of_memory(core::GroupState& group) {
  const std::string description = os::spend_memory_reserve();
  group.fail(group.error_by_rank(group.rank, Errc::resource_exhausted, description));
}

[[gnu::noinline]] Work submit_any(const GroupHandle& group, const Request& request,
                                  const Options& options, CallSite where) try {
  WorkRef work =
      make_work(group, core::WorkKind::operation, core::traits(request.kind).name, where);
  core::add_call(*work, request, options);
  core::set_options(*work, options);
  core::check_together(*work);
  return submit(std::move(work));
} catch (const std::bad_alloc&) {
  return Access::make<Work>(out_of_memory(group, core::traits(request.kind).name, where));
}

Work submit_resizing(const GroupHandle& group, const Request& request, const Resizable& out,
                     const Options& options, CallSite where) try {
  if (!usable(group)) return closed();
  WorkRef work =
      make_work(group, core::WorkKind::operation, core::traits(request.kind).name, where);
  core::add_resizing_call(*work, request, out, options);
  core::set_options(*work, options);
  if (work->memory == Memory::device) nccl::learn_counts_at_launch(*work);
  return submit(std::move(work));
} catch (const std::bad_alloc&) {
  return Access::make<Work>(out_of_memory(group, core::traits(request.kind).name, where));
}

/// Returns null, and has done nothing, unless the call takes one step of an idle region. The data
/// leaves first, so that the bookkeeping takes place while it travels.
template <Kind TheKind>
WorkRef try_short_path(const GroupHandle& handle, const Request& request, const Options& options,
                       CallSite where) {
  core::GroupState& group = *handle;
  core::Lock lock(group.runtime());
  auto& host = static_cast<host::HostBackend&>(*group.backend(Memory::host));
  host::RegionCollective* const local = host.idle_region();
  if (local == nullptr || !group.is_calm()) return {};
  core::Call& call = group.plain_call;
  if (!core::make_plain_call<TheKind>(request, options, group.rank, group.size(), call) ||
      !local->takes_one_step<TheKind>(call)) {
    return {};
  }
  try {
    call.number = group.sequencer().number_collective(Memory::host);
    local->write_only_step<TheKind>(call);
    core::WorkState& work = group.prepare_plain_work(call, options, where);
    const core::TimePoint start = core::Clock::now();
    host.executor().wake_peers();

    core::TimePoint now = start;
    for (int looks = 1; !local->region().poll(); ++looks) {
      if (looks == max_looks ||
          should_stop_waiting(group.runtime(), local->region(), now - start)) {
        host.executor().adopt(work);
        work.group = handle;  // A pending work keeps the group in use.
        return group.start_plain_work(lock, options);
      }
      if (looks % looks_per_tick == 0) now = core::Clock::now();
    }
    local->read_only_step<TheKind>(call);
    return group.finish_plain_work(start, now);
  } catch (const std::bad_alloc&) {
    // Before another call can follow the half-started one. The general path then reports it.
    fail_for_lack_of_memory(group);
    return {};
  }
}

template <Kind TheKind>
[[gnu::flatten]] Work submit_collective(const GroupHandle& group, const Request& request,
                                        const Options& options, CallSite where) {
  if (request.in.memory() == Memory::host) {
    if (WorkRef work = try_short_path<TheKind>(group, request, options, where))
      return Access::make<Work>(std::move(work));
  }
  return submit_any(group, request, options, where);
}

/// For each kind of collective that has no layout.
constexpr auto submit_by_kind = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{&submit_collective<static_cast<Kind>(Index)>...};
}(std::make_index_sequence<static_cast<std::size_t>(Kind::barrier) + 1>());

}  // namespace

WorkRef out_of_memory(const GroupHandle& group, std::string_view name, CallSite where) {
  core::Lock lock(group->runtime());
  fail_for_lack_of_memory(*group);
  WorkRef work = make_work(group, core::WorkKind::operation, name, where);
  group->submit(lock, *work);
  return work;
}

}  // namespace detail

Work Group::accept(const detail::Request& request, const Options& options, CallSite where) const {
  if (!detail::usable(state_)) return detail::closed();
  const auto kind = static_cast<std::size_t>(request.kind);
  const auto submit =
      kind < detail::submit_by_kind.size() ? detail::submit_by_kind[kind] : detail::submit_any;
  return submit(state_, request, options, where);
}

Work Group::recv(const Resizable& out, int peer, const Options& options, CallSite where) const {
  return detail::submit_resizing(state_, {.kind = core::Kind::recv, .peer = peer}, out, options,
                                 where);
}

Work Group::broadcast(const Resizable& buffer, int root, const Options& options,
                      CallSite where) const {
  return detail::submit_resizing(state_, {.kind = core::Kind::broadcast, .peer = root}, buffer,
                                 options, where);
}

Work Group::gather(const ConstBuffer& in, const Resizable& out, int root, const Options& options,
                   CallSite where) const {
  return detail::submit_resizing(state_, {.kind = core::Kind::gather, .in = in, .peer = root}, out,
                                 options, where);
}

Work Group::all_gather(const ConstBuffer& in, const Resizable& out, const Options& options,
                       CallSite where) const {
  return detail::submit_resizing(state_, {.kind = core::Kind::all_gather, .in = in}, out, options,
                                 where);
}

Work Group::all_to_all_v(const ConstBuffer& in, const Layout& in_layout, const Resizable& out,
                         const Options& options, CallSite where) const {
  return detail::submit_resizing(state_, {core::Kind::all_to_all_v, in, &in_layout}, out, options,
                                 where);
}

}  // namespace tutti
