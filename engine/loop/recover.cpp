// A recovery agrees on a new group, sets it up, and agrees on whether all have. If not, that second
// agreement names the next group to try.

#include <algorithm>
#include <utility>

#include "loop/handover.hpp"
#include "loop/set_up.hpp"

namespace tutti::loop {
namespace {

using control::Decision;
using control::Question;
using core::GroupState;
using core::Routine;
using core::text;
using core::WorkRef;

/// Set-ups that may fail with no rank lost and no link replaced.
constexpr int most_vain_tries = 3;

class Regrouping {
 public:
  /// The new group takes its settings, and the order of its old ranks, from `pattern`.
  Regrouping(EngineState& engine, WorkRef work, std::shared_ptr<Job> job, core::GroupInfo pattern,
             control::Vote terms)
      : engine_(engine),
        work_(std::move(work)),
        job_(std::move(job)),
        pattern_(std::move(pattern)),
        terms_(std::move(terms)),
        origin_(work_->group),
        group_(origin_) {}

  /// `admitted_by` is for a replacement, and `window` for a rank of the old group.
  Routine run(std::uint64_t admitted_by, core::Duration window) {
    window_ = window;
    if (origin_ && must_step_out(*origin_)) fault_ = origin_->failure();
    Routine first = origin_ ? agree(Question::succession) : await_decision(admitted_by);
    while (first.resume()) co_await Procedures::change();
    // The old group is intact after no_quorum, so that the caller can try again.
    const bool may_retry = origin_ && fault_ && fault_->code == Errc::no_quorum;
    while (!fault_ && !decision_.confirmed) {
      for (Routine step = set_up(); step.resume();) co_await Procedures::change();
      if (fault_) break;
      for (Routine step = agree(Question::confirmation); step.resume();)
        co_await Procedures::change();
    }
    finish(may_retry);
  }

 private:
  [[nodiscard]] int rank() const { return job_->place().rank; }

  /// Of two ranks whose link stays down, this is the one that the group's failure names.
  [[nodiscard]] bool must_step_out(const GroupState& group) const {
    const core::Fault& failure = group.failure();
    return failure && failure->code == Errc::network_error &&
           failure->culprits == std::vector{rank()};
  }

  bool going() {
    if (fault_) return false;
    if (const core::Fault eviction = job_->eviction()) {
      fault_ = eviction;
    } else if (work_->interrupted) {
      fault_ = work_->verdict.value_or(
          {Errc::timed_out, text("rank ", rank(), " timed out after ", work_->timeout,
                                 ", before the ranks had agreed on a group and set it up")});
    } else if (group_ && group_->phase() == GroupState::Phase::closed) {
      fault_ = group_->why_closed();
    }
    return !fault_;
  }

  Routine agree(Question question) {
    const control::Motion motion{.group = group_->id,
                                 .question = question,
                                 .generation = group_->generation,
                                 .members = core::RankSet(group_->members),
                                 .whole_job = group_->is_world,
                                 .window_ns = window_.count(),
                                 .issued = group_->order().issued()};
    Motions& motions = job_->motions();
    motions.propose(motion);
    while (!group_->operations().empty() && going()) co_await Procedures::change();
    control::Vote vote = terms_;
    vote.ready = !group_->failure();
    vote.link_failed = job_->link_failures().count() != link_failures_;
    if (question == Question::succession && group_->is_world)
      vote.newcomers = motions.replacements();
    if (going()) motions.vote(motion, vote);
    for (Routine step = await_decision(motion.instance()); step.resume();)
      co_await Procedures::change();
  }

  Routine await_decision(std::uint64_t instance) {
    Motions& motions = job_->motions();
    while (going()) {
      if (auto decision = motions.take(instance)) {
        decision_ = std::move(*decision);
        window_ = core::Duration(decision_.motion.window_ns);
        if (decision_.next_members().contains(rank())) co_return;
        fault_ = job_->blame_self(Errc::evicted, eviction_deed(decision_.motion));
      } else if (const core::Fault refusal = motions.refusal(instance)) {
        fault_ = refusal;
      } else {
        co_await Procedures::change();
      }
    }
    motions.give_up(instance);
  }

  void make_next_group() {
    const core::RankSet members = decision_.next_members();
    std::erase_if(pattern_.members, [&](int member) { return !members.contains(member); });
    for (const int newcomer : members.without(core::RankSet(pattern_.members)).ranks()) {
      pattern_.members.push_back(newcomer);
    }
    pattern_.id = decision_.next_group;
    pattern_.generation = decision_.motion.generation + 1;
    pattern_.rank = pattern_.find_member(rank());
    pattern_.why_no_device.clear();
    if (group_) job_->close_group(*group_, Job::Closing::replaced);
    group_ = job_->add_group(pattern_);
  }

  Routine set_up() {
    // All ranks count alike, so they give up together.
    const bool vain = group_ != origin_ && decision_.survivors == decision_.motion.members &&
                      !decision_.link_failed;
    if (vain && ++vain_tries_ == most_vain_tries) {
      fault_ = group_->failure().value_or({Errc::aborted, "the new group could not be set up"});
      job_->motions().forsake(decision_);
      co_return;
    }
    link_failures_ = job_->link_failures().count();
    make_next_group();
    SetUp steps(engine_, *work_, group_);
    for (Routine step = steps.connect_device(); step.resume();) co_await Procedures::change();

    Handover handover(origin_.get());
    const Buffer limits = handover.limits();
    const detail::Request reduce{.kind = core::Kind::all_reduce, .in = limits, .out = limits};
    for (Routine step = steps.collective(&reduce, Op::max); step.resume();)
      co_await Procedures::change();
    if (steps.going()) {
      const auto blocks = handover.blocks(*group_);
      const detail::Request gather{
          .kind = core::Kind::all_gather, .in = blocks.second, .out = blocks.first};
      for (Routine step = steps.collective(&gather); step.resume();) co_await Procedures::change();
    }
    const core::Fault& failure = group_->failure();
    if (!failure) {
      group_->recovery = handover.result(*group_);
    } else if (must_step_out(*group_) || (failure->culprits == std::vector{rank()} &&
                                          (failure->code == Errc::device_error ||
                                           failure->code == Errc::resource_exhausted))) {
      fault_ = failure;
    }
    going();
  }

  void finish(bool may_retry) {
    job_->end_set_up();
    if (origin_) origin_->recovering_since.reset();
    if (!fault_) {
      group_->established = true;
      ++engine_.meters().recoveries;
      if (origin_) {
        engine_.runtime().unseen.note_recovery(
            *group_,
            core::RankSet(origin_->members).without(core::RankSet(group_->members)).ranks());
      }
      work_->value = group_;
      return engine_.runtime().finish(*work_);
    }
    // Whatever it says, another recovery is no answer to it.
    const core::Cause cause = core::cause_of(work_->make_error(*fault_));
    engine_.runtime().finish(*work_, {cause.code, cause.text, cause.culprits});
    if (may_retry) return;
    if (group_) {
      group_->fail(job_->blame_self(fault_->code, "has given up the recovery: " + fault_->text));
      group_->give_up();
      job_->close_group(*group_);
    }
    if (job_->groups().empty() && !job_->setting_up()) job_->close(goodbye_patience);
  }

  EngineState& engine_;
  WorkRef work_;
  std::shared_ptr<Job> job_;
  core::GroupInfo pattern_;
  control::Vote terms_;
  core::Duration window_{};
  std::shared_ptr<GroupState> origin_;  ///< Null for a replacement.
  std::shared_ptr<GroupState> group_;   ///< The one that the next agreement is about.
  Decision decision_;
  core::Fault fault_;
  int vain_tries_ = 0;
  std::uint64_t link_failures_ = 0;  ///< Before the latest set-up.
};

Routine recover(EngineState& engine, WorkRef work, RecoverOptions options) {
  GroupState& old = *work->group;
  const auto job = static_cast<Job&>(*old.peers()).shared_from_this();
  job->begin_set_up();
  old.recovering_since = engine.runtime().now();
  old.begin_regrouping();
  const control::Vote terms{.needs_majority = !options.min_ranks,
                            .min_ranks = options.min_ranks.value_or(0)};
  Regrouping regrouping(engine, work, job, static_cast<const core::GroupInfo&>(old), terms);
  const core::Duration window = options.window.value_or(RecoverOptions{}.window.value_or({}));
  for (Routine all = regrouping.run(0, window); all.resume();) co_await Procedures::change();
}

core::Fault check(const GroupState& group, const RecoverOptions& options) {
  if (core::Fault fault = core::check_timeout("window", options.window)) return fault;
  if (core::Fault fault = core::check_timeout("timeout", options.timeout)) return fault;
  if (const int least = options.min_ranks.value_or(1); least < 1 || least > group.size()) {
    return core::invalid("min_ranks is ", least, "; give from 1 to the group's ", group.size());
  }
  if (group.phase() > GroupState::Phase::regrouping) return group.why_closed();
  if (group.recovering_since) return core::invalid("an earlier recover is pending; await that one");
  return EngineState::of(group.runtime())->refusal();
}

}  // namespace

Routine be_admitted(EngineState& engine, WorkRef work, std::shared_ptr<Job> job,
                    core::GroupInfo pattern) {
  pattern.members.clear();
  Regrouping regrouping(engine, std::move(work), job, std::move(pattern), {});
  for (Routine all = regrouping.run(job->admitted_by(), {}); all.resume();)
    co_await Procedures::change();
}

void start_recover(core::Lock& lock, core::WorkState& work, const RecoverOptions& options) {
  core::Runtime& runtime = *work.runtime;
  if (const core::Fault fault = check(*work.group, options)) {
    return runtime.finish(work, work.make_error(*fault));
  }
  work.timeout = options.timeout.value_or(RecoverOptions{}.timeout.value_or({}));
  runtime.track(work);
  EngineState& engine = *EngineState::of(runtime);
  engine.procedures().start(lock, work, recover(engine, WorkRef(work), options));
  engine.wake();
}

}  // namespace tutti::loop
