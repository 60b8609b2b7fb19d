#include <utility>

#include "core/validate.hpp"
#include "lifecycle/group_init.hpp"
#include "nccl/device_backend.hpp"

namespace tutti::lifecycle {

using core::GroupState;
using core::Kind;
using core::Task;
using core::WorkRef;
using core::WorkState;

namespace {

/// What rank 0 tells the others of a new communicator.
struct CommBootstrap {
  nccl::UniqueId id{};
  core::Ctas ctas{};
  std::uint64_t key_digest = 0;
};

}  // namespace

bool GroupInit::ok() {
  if (work_.interrupted) group_->fail(interruption(work_, *group_, current_.get()));
  return !group_->failure();
}

Task GroupInit::collective(const detail::Request* request, Op op) {
  if (!ok()) co_return;
  current_ = make_internal_call(work_, group_, *request, op);
  group_->start(engine_.task_scheduler().lock(), *current_);
  // The group's failure ends it too.
  while (!current_->done && ok()) co_await engine_.task_scheduler().end_of(*current_);
  current_ = {};
}

Task GroupInit::connect_device() {
  if (!ok() || group_->device == no_gpu || !group_->why_no_device.empty()) co_return;
  const auto backend = std::make_shared<nccl::DeviceBackend>(*group_, engine_.device());
  group_->set_backend(Memory::device, backend);
  engine_.device()->add(group_);
  nccl::CommLifecycle& comm = backend->lifecycle();

  const auto bootstrap =
      std::make_shared<CommBootstrap>(CommBootstrap{.ctas = core::ctas_of(group_->nccl)});
  if (group_->rank == 0) comm.make_id({bootstrap, &bootstrap->id});
  while (comm.setting_up() && ok()) co_await executor::next_event();
  bootstrap->key_digest = comm.key_digest();
  const Buffer bytes = Buffer(bootstrap.get(), sizeof(CommBootstrap), DataType::uint8, Memory::host)
                           .owned_by(bootstrap);
  const detail::Request broadcast{.kind = Kind::broadcast, .in = bytes, .out = bytes};
  co_await collective(&broadcast);
  if (const core::Ctas own = core::ctas_of(group_->nccl); ok() && bootstrap->ctas != own) {
    group_->fail(group_->error_by_rank(
        group_->rank, Errc::mismatch,
        core::format(
            "asks NCCL for {} to {} CTAs where {} asks for {} to {}; give all ranks the same",
            own[0], own[1], group_->describe(0), bootstrap->ctas[0], bootstrap->ctas[1])));
  }
  if (ok()) comm.connect(bootstrap->id, bootstrap->key_digest);
  while (comm.setting_up() && ok()) co_await executor::next_event();
}

// The last copy may go on any thread, with or without the lock, so the events thread does the rest.
std::shared_ptr<GroupState> make_handle(EngineState& engine, std::shared_ptr<GroupState> group) {
  if (group->is_world) return group;
  GroupState* const state = group.get();
  auto note_unused = engine.locked([&engine, weak = group->weak_from_this()](core::Lock&) {
    const auto unused = weak.lock();
    if (const auto job = unused ? engine.job_of(*unused) : nullptr) job->note_unused(*unused);
  });
  return {state, [group = std::move(group), events = engine.events(),
                  note_unused = std::move(note_unused)](GroupState*) mutable {
            const auto last = std::move(group);
            if (!last->runtime().is_forked_child()) events->post(std::move(note_unused));
          }};
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of the moved std::function

WorkRef make_internal_call(const WorkState& lifecycle_work, std::shared_ptr<GroupState> group,
                           const detail::Request& request, Op op) {
  WorkRef work = lifecycle_work.runtime->make_work(core::WorkKind::operation, lifecycle_work.name,
                                                   lifecycle_work.where);
  work->group = std::move(group);
  work->timeout = core::Duration::max();  // The lifecycle work has the deadline.
  work->observed = true;
  work->internal = true;
  core::add_call(*work, request, {.op = op});
  return work;
}

core::ErrorInfo interruption(const WorkState& work, const GroupState& group,
                             const WorkState* waiting) {
  if (work.deadline_error) return *work.deadline_error;
  core::ErrorInfo cause{Errc::timed_out,
                        core::format("rank {} timed out after {} in {}",
                                     group.world_rank(group.rank), work.timeout, work.name)};
  if (waiting != nullptr && !waiting->done) {
    waiting->backend->explain(*waiting, cause);
  } else if (group.device != no_gpu) {
    cause.text += ", while CUDA and NCCL were being set up";
  }
  return cause;
}

Task establish(EngineState& engine, WorkRef work, std::shared_ptr<job::Job> job,
               std::shared_ptr<GroupState> group) {
  GroupInit init(engine, *work, group);
  while (!job->join_state().connected && init.ok()) co_await executor::next_event();
  co_await init.connect_device();
  // So that no rank uses the group, or leaves it, while another is still making it.
  const detail::Request barrier{.kind = Kind::barrier};
  co_await init.collective(&barrier);
  job->registry().end_set_up();
  // A join may succeed with a failed world, since other ranks' joins may have returned, and this
  // rank must be able to recover with them. But bad settings, and a GPU that fails or hangs in the
  // set-up, fail all joins.
  const core::MaybeError& failure = group->failure();
  const bool hands_over = group->is_world && !work->interrupted && group->error().recoverable() &&
                          failure->code != Errc::invalid_argument &&
                          failure->code != Errc::device_error && failure->code != Errc::timed_out;
  if (failure && !hands_over) {
    engine.runtime().finish(*work, work->make_error(*failure));
    job->close_group(*group);
  } else {
    group->established = true;
    work->value = make_handle(engine, group);
    engine.runtime().finish(*work);
  }
}

}  // namespace tutti::lifecycle
