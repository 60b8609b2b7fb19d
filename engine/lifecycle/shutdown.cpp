#include "lifecycle/shutdown.hpp"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "core/cancellation.hpp"
#include "lifecycle/engine_state.hpp"

namespace tutti::lifecycle {
namespace {

using namespace std::chrono_literals;
using core::GroupState;
using core::Task;
using core::WorkRef;
using core::WorkState;

/// How long past its deadline a shutdown has to end the works that it cuts off, and say goodbye.
constexpr core::Duration abort_grace = 170ms;

/// How long it waits for a live graph. CUDA reports a graph's destruction with a short delay.
constexpr core::Duration graph_timeout = 500ms;

/// How long it waits for a communicator that other ranks still have open. Within a machine, NCCL
/// frees it only once they have closed theirs.
constexpr core::Duration peer_timeout = 800ms;

/// Empty for the shutdown of a whole engine.
std::optional<std::uint64_t> group_id(const WorkState& work) {
  return work.group ? std::optional(work.group->id) : std::nullopt;
}

/// One shutdown's state. Several may run at once on the same groups, each with its own deadline.
class Shutdown {
 public:
  Shutdown(EngineState& engine, WorkState& work) : engine_(engine), work_(work) {}

  /// Makes the groups refuse new work. Groups that are still being made are taken in later.
  void take_in_groups() {
    if (has_all_groups_) return;
    has_all_groups_ = !whole_engine() || engine_.runtime().pending().find(is_set_up) == nullptr;
    if (!whole_engine()) return take_in(work_.group);
    for (const auto& job : engine_.jobs()) {
      if (std::ranges::find(jobs_, job) == jobs_.end()) jobs_.push_back(job);
      for (const auto& [id, group] : job->groups()) {
        if (group->established) take_in(group);
      }
    }
  }

  void withdraw_receives() const {
    for (const auto& group : groups_) group->withdraw_receives();
  }

  [[nodiscard]] bool drained() const {
    return std::ranges::all_of(groups_,
                               [](const auto& group) { return group->operations().empty(); }) &&
           (!whole_engine() || engine_.runtime().pending().find(is_set_up_or_task) == nullptr);
  }

  /// The newest operation, if the shutdown can sleep until that ends, and otherwise null.
  [[nodiscard]] WorkState* last_to_drain() const {
    if (!has_all_groups_ || late_) return nullptr;
    WorkState* newest = nullptr;
    for (const auto& group : groups_) {
      WorkState* const last = group->operations().back();
      if (last != nullptr && (newest == nullptr || last->sequence > newest->sequence))
        newest = last;
    }
    return newest;
  }

  /// Whether `timeout` has passed. The first time it has, `abort_grace` starts.
  bool late() {
    if (work_.interrupted && !late_) {
      late_ = true;
      work_.interrupted = false;
      engine_.runtime().set_deadline(work_, core::Clock::now() + abort_grace);
    }
    return late_;
  }
  [[nodiscard]] bool out_of_time() { return late() && work_.interrupted; }

  void cut_off() {
    for (const auto& group : groups_) {
      const WorkState* const first = group->operations().front();
      if (first == nullptr) continue;
      group->fail(
          group->error_by_rank(group->rank, Errc::aborted,
                               core::format("shut down before {} had finished", first->title())));
    }
    if (!whole_engine()) return;
    for (Error& error : engine_.end_tasks(
             engine_.error_by_self(Errc::aborted, "shut down before it had finished"))) {
      cut_off_tasks_.push_back(std::move(error));
    }
    for (WorkState& work : engine_.runtime().pending()) {
      if (!is_set_up(work) || work.interrupted) continue;
      set_ups_.emplace_back(work);
      core::interrupt(
          work, engine_.error_by_self(Errc::aborted,
                                      core::format("shut down before {} had finished", work.name)));
    }
  }

  void close_groups() const {
    for (const auto& group : groups_) {
      group->give_up();
      if (const auto job = engine_.job_of(*group)) job->close_group(*group);
    }
    if (whole_engine() && engine_.device()) engine_.device()->close();
  }

  [[nodiscard]] bool delivered() const {
    return std::ranges::all_of(jobs_, [](const auto& job) {
      return !job->is_unused() || job->closing() || job->delivered();
    });
  }

  /// Leaves the jobs that have no groups left, and returns true once they have closed.
  [[nodiscard]] bool leave_jobs() const {
    bool left = true;
    for (const auto& job : jobs_) {
      if (job->is_unused() && !job->closing()) job->close(job::goodbye_timeout);
      left = left && (job->closed() || !job->closing());
    }
    return left;
  }

  [[nodiscard]] bool reclaimed() const {
    const auto& device = engine_.device();
    if (whole_engine()) return !device || device->reclaimed();
    core::Backend* const backend = work_.group->backend(Memory::device);
    return backend == nullptr || backend->closed();
  }

  [[nodiscard]] std::string hold_of_graphs() const {
    const auto& device = engine_.device();
    if (!device) return {};
    return whole_engine() ? device->hold_of_graphs() : device->graphs().hold_on(*work_.group);
  }

  /// A closed group that is not freed yet, and that other ranks have not closed; or null.
  [[nodiscard]] const GroupState* find_half_closed() const {
    if (!engine_.device()) return nullptr;
    for (const auto& group : engine_.device()->groups()) {
      if (!group->open_on.empty() && (whole_engine() || group == work_.group)) return group.get();
    }
    return nullptr;
  }

  void finish() const {
    std::vector<Error> errors = cut_off_tasks_;
    for (const auto& group : groups_) {
      errors.insert(errors.end(), group->cut_off().begin(), group->cut_off().end());
    }
    for (const WorkRef& work : set_ups_) {
      if (work->error) errors.push_back(work->error);
    }
    engine_.runtime().unseen.report(group_id(work_), errors);
    if (whole_engine()) engine_.blocking_pool().dismiss();
    engine_.forget_closed_jobs();
    work_.value = std::make_shared<ShutdownResult>(ShutdownResult{std::move(errors), obstacle()});
    if (const std::string hold = hold_of_graphs(); !hold.empty()) {
      engine_.runtime().log(LogLevel::warning, "the shutdown cannot finish: " + hold);
    }
    engine_.runtime().finish(work_);
  }

 private:
  static bool is_set_up(const WorkState& work) {
    return work.work_kind == core::WorkKind::lifecycle && !work.is_shutdown;
  }
  static bool is_set_up_or_task(const WorkState& work) {
    return is_set_up(work) || work.work_kind == core::WorkKind::local;
  }
  [[nodiscard]] bool whole_engine() const { return !work_.group; }
  [[nodiscard]] std::string obstacle() const {
    if (reclaimed()) return {};
    if (std::string hold = hold_of_graphs(); !hold.empty()) return hold;
    if (const GroupState* const group = find_half_closed()) {
      return core::format("NCCL frees '{}' in the background, once rank {} has shut it down too",
                          group->name, group->open_on.runs.front().first);
    }
    const std::string calls = engine_.blocking_pool().running_since(core::never);
    return core::format("a thread is still in {}", calls.empty() ? "CUDA or NCCL" : calls);
  }

  void take_in(const std::shared_ptr<GroupState>& group) {
    if (!taken_in_.insert(group.get()).second) return;
    groups_.push_back(group);
    group->begin_drain();
    if (const auto job = engine_.job_of(*group); job != nullptr && !whole_engine()) {
      jobs_.push_back(job);
    }
  }

  EngineState& engine_;
  WorkState& work_;
  std::vector<std::shared_ptr<GroupState>> groups_;
  std::unordered_set<const GroupState*> taken_in_;
  bool has_all_groups_ = false;
  std::vector<std::shared_ptr<job::Job>> jobs_;
  std::vector<WorkRef> set_ups_;
  std::vector<Error> cut_off_tasks_;
  bool late_ = false;
};

Task shut_down(EngineState& engine, WorkRef work) {
  Shutdown shutdown(engine, *work);
  shutdown.take_in_groups();
  if (!shutdown.drained()) {
    // A poll comes between these two, so that receives match what has arrived already.
    for (int i = 0; i < 2 && !shutdown.late(); ++i) co_await engine.task_scheduler().next_poll();
    shutdown.withdraw_receives();
  }
  for (;;) {
    shutdown.take_in_groups();
    if (shutdown.late()) shutdown.cut_off();
    if (shutdown.drained() || shutdown.out_of_time()) break;
    WorkState* const last = shutdown.last_to_drain();
    co_await (last != nullptr ? engine.task_scheduler().end_of(*last) : executor::next_event());
  }
  shutdown.close_groups();
  const core::TimePoint closed = core::Clock::now();
  while (!shutdown.delivered() && !shutdown.late()) co_await engine.task_scheduler().next_poll();
  // Wait before leaving the job, since only the job hears when other ranks close the group.
  while (shutdown.find_half_closed() != nullptr && !shutdown.late() &&
         core::Clock::now() - closed < peer_timeout) {
    co_await engine.task_scheduler().next_poll();
  }
  while (!shutdown.leave_jobs() && !shutdown.out_of_time()) co_await executor::next_event();
  while (!shutdown.hold_of_graphs().empty() && !shutdown.late() &&
         core::Clock::now() - closed < graph_timeout) {
    co_await engine.task_scheduler().next_poll();
  }
  const bool held =
      !shutdown.hold_of_graphs().empty() ||
      (shutdown.find_half_closed() != nullptr && core::Clock::now() - closed >= peer_timeout);
  while (((!shutdown.reclaimed() && !held) || engine.dump_writer().busy()) && !shutdown.late()) {
    co_await executor::next_event();
  }
  shutdown.finish();
}

}  // namespace

void start_shutdown(core::Lock& lock, WorkState& work) {
  core::Runtime& runtime = *work.runtime;
  EngineState* const engine = EngineState::of(runtime);
  if (engine == nullptr) {
    ShutdownResult result;
    if (work.group) result.cut_off = work.group->cut_off();
    runtime.unseen.report(group_id(work), result.cut_off);
    if (work.group && work.group->device != no_gpu)
      result.obstacle = "the engine had ended already";
    work.value = std::make_shared<ShutdownResult>(std::move(result));
    runtime.finish(work);
    return;
  }
  if (!work.group) engine->refuse_joins({Errc::closed, "the engine has been shut down"});
  work.is_shutdown = true;
  runtime.track(work);
  engine->task_scheduler().start(lock, work, shut_down(*engine, WorkRef(work)));
  engine->wake();
  if (FallbackWatchdog* fallback_watchdog = engine->fallback_watchdog())
    fallback_watchdog->follow_tasks();
}

}  // namespace tutti::lifecycle
