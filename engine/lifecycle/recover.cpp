// In a recovery the ranks agree on a new group, set it up, and then agree on whether all succeeded.
// If not, that second agreement names the next group to try.

#include <algorithm>
#include <utility>

#include "lifecycle/group_init.hpp"
#include "lifecycle/recovery_counters.hpp"
#include "nccl/device_backend.hpp"

namespace tutti::lifecycle {
namespace {

using control::Decision;
using control::ViewChangeKind;
using core::GroupState;
using core::Task;
using core::WorkRef;

/// The recovery gives up after this many set-ups have failed with no rank lost and no link
/// replaced.
constexpr int max_failed_attempts = 3;

class RecoveryTask {
 public:
  /// The new group takes its settings, and the order of its old ranks, from `pattern`.
  RecoveryTask(EngineState& engine, WorkRef work, std::shared_ptr<job::Job> job,
               core::GroupInfo pattern, control::Vote base_vote)
      : engine_(engine),
        work_(std::move(work)),
        job_(std::move(job)),
        pattern_(std::move(pattern)),
        base_vote_(std::move(base_vote)),
        old_group_(work_->group),
        group_(old_group_) {}

  /// A replacement gives the id of the agreement that admits it. A rank of the old group gives the
  /// `window`, which is how long the others have to call `recover` too.
  Task run(std::uint64_t admission, core::Duration window) {
    window_ = window;
    if (old_group_ && must_leave(*old_group_)) fault_ = old_group_->failure();
    Task first = old_group_ ? agree(ViewChangeKind::propose) : await_decision(admission);
    co_await first;
    // The old group is intact after no_quorum, so that the caller can try again.
    const bool may_retry = old_group_ && fault_ && fault_->code == Errc::no_quorum;
    while (!fault_ && !decision_.confirmed) {
      co_await set_up();
      if (fault_) break;
      // This either confirms the new group, or names another to set up.
      co_await agree(ViewChangeKind::commit);
    }
    if (!fault_) co_await take_back_symmetric_memory();
    finish(may_retry);
  }

 private:
  [[nodiscard]] int rank() const { return job_->rank(); }

  /// If the link between two ranks stays down, the one that the group's failure blames must leave.
  [[nodiscard]] bool must_leave(const GroupState& group) const {
    const core::MaybeError& failure = group.failure();
    return failure && failure->code == Errc::network_error &&
           failure->culprits == std::vector{rank()};
  }

  bool ok() {
    update_fault();
    return !fault_;
  }

  /// Sets `fault_` if something outside has ended the recovery.
  void update_fault() {
    if (fault_) return;
    if (const core::MaybeError eviction = job_->eviction()) {
      fault_ = eviction;
    } else if (work_->interrupted) {
      fault_ = work_->deadline_error.value_or(
          {Errc::timed_out,
           core::format(
               "rank {} timed out after {}, before the ranks had agreed on a group and set it up",
               rank(), work_->timeout)});
    } else if (group_ && group_->phase() == GroupState::Phase::closed) {
      fault_ = group_->why_closed();
    }
  }

  Task agree(ViewChangeKind kind) {
    const control::ViewChange change{.group = group_->id,
                                     .kind = kind,
                                     .generation = group_->generation,
                                     .members = core::RankSet(group_->members),
                                     .whole_job = group_->is_world,
                                     .window_ns = window_.count(),
                                     .issued = group_->sequencer().issued()};
    job::ViewChangeClient& view_changes = job_->view_changes();
    view_changes.propose(change);
    while (!group_->operations().empty() && ok()) co_await executor::next_event();
    control::Vote vote = base_vote_;
    vote.ready = !group_->failure();
    vote.link_failed = job_->link_failures().count() != link_failures_;
    if (kind == ViewChangeKind::propose && group_->is_world)
      vote.newcomers = view_changes.replacements();
    if (ok()) view_changes.vote(change, vote);
    co_await await_decision(change.instance());
  }

  Task await_decision(std::uint64_t instance) {
    job::ViewChangeClient& view_changes = job_->view_changes();
    while (ok()) {
      if (auto decision = view_changes.take(instance)) {
        decision_ = std::move(*decision);
        window_ = core::Duration(decision_.change.window_ns);
        if (decision_.next_members().contains(rank())) co_return;
        fault_ = job_->error_by_self(Errc::evicted, eviction_reason(decision_.change));
      } else if (const core::MaybeError refusal = view_changes.refusal(instance)) {
        fault_ = refusal;
      } else {
        co_await executor::next_event();
      }
    }
    view_changes.give_up(instance);
  }

  void make_next_group() {
    const core::RankSet members = decision_.next_members();
    std::erase_if(pattern_.members, [&](int member) { return !members.contains(member); });
    for (const int newcomer : members.without(core::RankSet(pattern_.members)).ranks()) {
      pattern_.members.push_back(newcomer);
    }
    pattern_.id = decision_.next_group;
    pattern_.generation = decision_.change.generation + 1;
    pattern_.rank = pattern_.find_member(rank());
    pattern_.why_no_device.clear();
    if (group_) job_->close_group(*group_, job::Job::Closing::replaced);
    group_ = job_->add_group(pattern_);
  }

  Task set_up() {
    // All ranks count alike, so they give up together.
    const bool no_progress = group_ != old_group_ &&
                             decision_.survivors == decision_.change.members &&
                             !decision_.link_failed;
    if (no_progress && ++failed_attempts_ == max_failed_attempts) {
      fault_ = group_->failure().value_or({Errc::aborted, "the new group could not be set up"});
      job_->view_changes().abandon(decision_);
      co_return;
    }
    link_failures_ = job_->link_failures().count();
    make_next_group();
    GroupInit init(engine_, *work_, group_);
    co_await init.connect_device();

    RecoveryCounters counters(old_group_.get());
    const Buffer limits = counters.limits();
    const detail::Request reduce{.kind = core::Kind::all_reduce, .in = limits, .out = limits};
    co_await init.collective(&reduce, Op::max);
    if (init.ok()) {
      const auto blocks = counters.blocks(*group_);
      const detail::Request gather{
          .kind = core::Kind::all_gather, .in = blocks.second, .out = blocks.first};
      co_await init.collective(&gather);
    }
    const core::MaybeError& failure = group_->failure();
    if (!failure) {
      group_->recovery = counters.result(*group_);
    } else if (must_leave(*group_) || (failure->culprits == std::vector{rank()} &&
                                       (failure->code == Errc::device_error ||
                                        failure->code == Errc::resource_exhausted))) {
      fault_ = failure;
    }
    update_fault();
  }

  Task take_back_symmetric_memory() {
    if (!old_group_ || !old_group_->failure() || old_group_->backend(Memory::device) == nullptr)
      co_return;
    nccl::DeviceBackend& old = nccl::device_backend(*old_group_);
    if (!old.symmetric_memory().is_in_use()) co_return;
    // A live graph holds up the teardown.
    while (!old.closed() && !old.device()->graphs().holds(*old_group_) && ok())
      co_await executor::next_event();
    if (!ok()) co_return;
    const auto outcome = old.symmetric_memory().move_to_new_pages();
    while (!*outcome && ok()) co_await executor::next_event();
    if (ok() && outcome->value_or(nccl::Status{}).bad())
      fault_ = old.poller().cause_of(outcome->value_or(nccl::Status{}));
  }

  void finish(bool may_retry) {
    job_->registry().end_set_up();
    if (old_group_) old_group_->recovering_since.reset();
    if (!fault_) {
      group_->established = true;
      ++engine_.metrics_registry().recoveries;
      if (old_group_) {
        engine_.runtime().unseen.note_recovery(
            *group_,
            core::RankSet(old_group_->members).without(core::RankSet(group_->members)).ranks());
      }
      work_->value = make_handle(engine_, group_);
      return engine_.runtime().finish(*work_);
    }
    // An Error that is built from its parts has `recoverable()` false, so a loop that recovers on
    // such errors ends here. After `no_quorum` the caller may still choose to call `recover` again.
    const core::ErrorInfo cause = core::cause_of(work_->make_error(*fault_));
    engine_.runtime().finish(*work_, {cause.code, cause.text, cause.culprits});
    if (may_retry) return;
    if (group_) {
      group_->fail(job_->error_by_self(fault_->code, "has given up the recovery: " + fault_->text));
      group_->give_up();
      job_->close_group(*group_);
    }
    if (job_->is_unused()) job_->close(job::goodbye_timeout);
  }

  EngineState& engine_;
  WorkRef work_;
  std::shared_ptr<job::Job> job_;
  core::GroupInfo pattern_;
  control::Vote base_vote_;
  core::Duration window_{};
  std::shared_ptr<GroupState> old_group_;  ///< Null for a replacement.
  std::shared_ptr<GroupState> group_;      ///< The one that the next agreement is about.
  Decision decision_;
  core::MaybeError fault_;
  int failed_attempts_ = 0;
  std::uint64_t link_failures_ = 0;  ///< The job's count before the latest set-up.
};

Task recover(EngineState& engine, WorkRef work, RecoverOptions options) {
  GroupState& old = *work->group;
  const auto job = engine.job_of(old);
  job->registry().begin_set_up();
  old.recovering_since = core::Clock::now();
  old.begin_recovery();
  const control::Vote base_vote{.needs_majority = !options.min_ranks,
                                .min_ranks = options.min_ranks.value_or(0)};
  RecoveryTask recovery_task(engine, work, job, static_cast<const core::GroupInfo&>(old),
                             base_vote);
  const core::Duration window = options.window.value_or(RecoverOptions{}.window.value_or({}));
  co_await recovery_task.run(0, window);
}

core::MaybeError check(const GroupState& group, const RecoverOptions& options) {
  if (core::MaybeError fault = core::check_timeout("window", options.window)) return fault;
  if (core::MaybeError fault = core::check_timeout("timeout", options.timeout)) return fault;
  if (const int min_ranks = options.min_ranks.value_or(1);
      min_ranks < 1 || min_ranks > group.size()) {
    return core::invalid("min_ranks is {}; give from 1 to the group's {}", min_ranks, group.size());
  }
  if (group.phase() > GroupState::Phase::recovering) return group.why_closed();
  if (group.recovering_since) return core::invalid("an earlier recover is pending; await that one");
  return EngineState::of(group.runtime())->refusal();
}

}  // namespace

Task await_admission(EngineState& engine, WorkRef work, std::shared_ptr<job::Job> job,
                     core::GroupInfo pattern) {
  pattern.members.clear();
  RecoveryTask recovery_task(engine, std::move(work), job, std::move(pattern), {});
  co_await recovery_task.run(job->join_state().admitted_by, {});
}

void start_recover(core::Lock& lock, core::WorkState& work, const RecoverOptions& options) {
  core::Runtime& runtime = *work.runtime;
  if (const core::MaybeError fault = check(*work.group, options)) {
    return runtime.finish(work, work.make_error(*fault));
  }
  work.timeout = options.timeout.value_or(RecoverOptions{}.timeout.value_or({}));
  runtime.track(work);
  EngineState& engine = *EngineState::of(runtime);
  engine.task_scheduler().start(lock, work, recover(engine, WorkRef(work), options));
  engine.wake();
}

}  // namespace tutti::lifecycle
