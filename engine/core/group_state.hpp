#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/backend.hpp"
#include "core/flush_tracker.hpp"
#include "core/refusals.hpp"
#include "core/sequencer.hpp"
#include "core/signature_checker.hpp"
#include "core/util/fence.hpp"
#include "core/util/rank_set.hpp"

namespace tutti::core {

/// The facts about a group that never change, and so need no lock.
struct GroupInfo {
  static constexpr std::size_t max_name = 200;

  std::uint64_t id = 0;          ///< The same on all members, and unique in the job.
  std::uint32_t generation = 0;  ///< Grows by one with each `recover`.
  std::string name;
  int rank = 0;
  int local_rank = 0;
  int device = no_gpu;
  std::vector<int> members;  ///< World ranks, by rank in the group.
  /// "rank 2 (host b, pid 811)", by world rank.
  std::shared_ptr<const std::vector<std::string>> process_names;
  Duration op_timeout{};
  Duration cancel_grace{};
  std::string why_no_device;  ///< Empty if device operations are possible.
  NcclOptions nccl;
  bool strict = false;
  bool on_loopback = false;  ///< The job is on one machine, so NCCL should use loopback too.
  std::string nccl_key;      ///< For NCCL's sockets; empty if they need none.
  bool is_world = false;     ///< It comes from `join`, or from recovering such a group.

  [[nodiscard]] int size() const noexcept { return static_cast<int>(members.size()); }
  [[nodiscard]] int world_rank(int member) const {
    return members[static_cast<std::size_t>(member)];
  }
  /// Converts a world rank to a rank in this group, or to -1 if it is not a member.
  [[nodiscard]] int find_member(int world) const noexcept;
  [[nodiscard]] const std::string& describe(int member) const {
    return (*process_names)[static_cast<std::size_t>(world_rank(member))];
  }
  /// An error that starts with the name of `member`, and has it as the culprit.
  [[nodiscard]] ErrorInfo error_by_rank(int member, Errc code, std::string_view description) const {
    return {code, core::format("{} {}", describe(member), description), {world_rank(member)}};
  }
};

/// A group's access to the control plane, and so to its other ranks. Called with the lock held.
class GroupControl {
 public:
  virtual void tell_failure(const GroupState& group) = 0;
  virtual void tell_final_counters(const GroupState& group, FinalCounters counters) = 0;
  /// This rank has refused a collective. Ranks that have accepted it will fail with `cause`.
  virtual void tell_refusal(const GroupState& group, const CallId& call,
                            const ErrorInfo& cause) = 0;
  /// Whether the result of a kernel that ended by `now` can be trusted. A rank that aborts its
  /// kernels may feed garbage to its peers', so it first waits until they know of the failure or
  /// their leases have expired.
  [[nodiscard]] virtual bool holds_lease(const GroupState& group, TimePoint now) const = 0;
  /// Starts the wait that must precede such an abort, for all failures known so far.
  virtual std::shared_ptr<Fence> fence() = 0;
  /// A kernel of one group has been queued behind another group's, and may use its result.
  virtual void note_chained_groups() = 0;
  /// Asks the other ranks why `work` is overdue, or returns false if it does not ask. After asking,
  /// it soon fails the group with the work's `deadline_error` and what it has found out.
  virtual bool inquire(WorkState& work) = 0;
  /// Sends the new reports of the group's SignatureChecker, and gives it those that have arrived.
  virtual void check_calls(GroupState& group) = 0;

 protected:
  ~GroupControl() = default;
};

/// Whether the other ranks must still be told of a failure.
enum class NotifyPeers : bool { no, yes };

/// One rank's state of a group. It starts open, may then be recovering or draining, and ends
/// closed. It can fail in any phase but the last. Everything but the GroupInfo needs the lock.
class GroupState : public GroupInfo, public std::enable_shared_from_this<GroupState> {
 public:
  enum class Phase : std::uint8_t { open, recovering, draining, closed };

  GroupState(std::shared_ptr<Runtime> runtime, GroupInfo info, GroupControl& peers,
             WorkObserver& observer);

  [[nodiscard]] Runtime& runtime() const noexcept { return *runtime_; }
  [[nodiscard]] Phase phase() const noexcept { return phase_; }
  [[nodiscard]] const MaybeError& failure() const noexcept { return failure_; }
  /// The failure as an Error that belongs to no work; false while the group is healthy.
  [[nodiscard]] const Error& error() const noexcept { return error_; }
  /// Makes an error for one of its works, and leaves `cause.text` unchanged.
  [[nodiscard]] Error make_error(ErrorInfo cause, bool buffers_released = true) const;
  /// Whether `error` reports the failure of the whole group, rather than of one work.
  [[nodiscard]] bool is_group_failure(const Error& error) const;
  [[nodiscard]] Sequencer& sequencer() noexcept { return order_; }
  [[nodiscard]] const Sequencer& sequencer() const noexcept { return order_; }
  [[nodiscard]] SignatureChecker& signature_checker() noexcept { return signature_checker_; }
  /// Null once the group is closed.
  [[nodiscard]] GroupControl* control() const noexcept { return peers_; }
  [[nodiscard]] const List<WorkState, InGroup>& operations() const noexcept { return operations_; }

  /// Backends are set while the group is made, before any handle exists.
  void set_backend(Memory memory, std::shared_ptr<Backend> backend);
  [[nodiscard]] Backend* backend(Memory memory) const noexcept {
    return backends_[static_cast<std::size_t>(memory)].get();
  }

  /// Numbers an operation and starts it, or fails it if it cannot start.
  void submit(Lock& lock, WorkState& work);
  /// Starts one of the group's own set-up calls, which have no number.
  void start(Lock& lock, WorkState& work);
  /// Fails an operation that its backend has rejected before sending anything.
  void refuse(WorkState& work, const ErrorInfo& cause);

  /// Whether `submit` would simply number a valid host collective and start it.
  [[nodiscard]] bool is_calm() const noexcept {
    return phase_ == Phase::open && !failure_ && !recovering_peer_ && order_.departures() == 0 &&
           !refusals_.has_peer_refusals() && operation_count_ < runtime_->options().max_pending &&
           !observer_->sees_starts;
  }
  /// Makes the work of a numbered call from `make_plain_call`. One of the next two must follow.
  WorkState& prepare_plain_work(const Call& call, const Options& options, CallSite where) {
    runtime_->flush_record();
    if (!plain_work_ || plain_work_->references.load(std::memory_order_acquire) != 1) [[unlikely]]
      replace_plain_work();
    WorkState& work = *plain_work_;
    work.reuse(call, where);
    if (!options.label.empty()) work.label = clip(options.label, WorkState::max_label);
    return work;
  }
  /// Makes that work pending.
  WorkRef start_plain_work(Lock& lock, const Options& options);
  /// That work has succeeded before it became pending.
  WorkRef finish_plain_work(TimePoint start, TimePoint end) {
    WorkState& work = *plain_work_;
    runtime_->note_start(work, start);
    work.ended = end;
    order_.note_plain_success(Memory::host);
    runtime_->defer_record_of_held(*observer_, work);
    return WorkRef(work);
  }

  void flush(WorkState& work) { flushes_.add(work); }
  /// Whether the program may be waiting for this operation. That is assumed of all device
  /// operations, since a stream may wait for them.
  [[nodiscard]] bool is_awaited(const WorkState& work) const noexcept {
    return work.observed.load(std::memory_order_relaxed) || work.memory == Memory::device ||
           !flushes_.empty();
  }
  void await_failure(WorkState& work);
  /// As `await_failure`, but it succeeds at the next `note_replacement`.
  void await_replacement(WorkState& work);
  void note_replacement();

  /// Fails all pending and later works. Only the first cause counts.
  void fail(ErrorInfo cause, NotifyPeers notify = NotifyPeers::yes);
  void note_departure(int member, const FinalCounters& counters);
  void note_peer_refusal(const CallId& call, ErrorInfo cause);
  /// Fails the group if this rank has accepted a collective that another has refused.
  void compare_refusals();
  /// Why `work` can never finish, if it needs a rank that has left.
  [[nodiscard]] MaybeError missing_rank(const WorkState& work) const;
  [[nodiscard]] ErrorInfo left(int member) const;

  /// This rank has called `recover`.
  void begin_recovery();
  /// `member` has called `recover` after `issued` collectives. If this rank issues more, the group
  /// fails, so that the program here can call `recover` too.
  void note_peer_recovering(int member, const Counts& issued);
  /// Half of the recovery window has passed. Fails the group, to unblock works that wait for ranks
  /// that are in `recover`. Does nothing if the group is idle and no longer open.
  void unblock_recovery();
  /// Closes a group that `recover` has replaced, without sending final counters.
  void retire();
  /// If the group accepts no more work, the reason: its failure, or `why_closed`.
  [[nodiscard]] MaybeError why_no_work() const;
  [[nodiscard]] ErrorInfo why_closed() const;

  void begin_drain();
  /// Withdraws the unmatched host receives.
  void withdraw_receives();
  /// Ends the works of a failed group that still wait for their buffers.
  void give_up();
  /// Sends the final counters if healthy, and closes the backends. Nothing may be pending.
  void close();
  /// The errors of the works that failed while the group drained.
  [[nodiscard]] const std::vector<Error>& cut_off() const noexcept { return cut_off_; }

  /// Called by the runtime when a pending work has ended.
  void forget(WorkState& work);
  /// An operation has failed, and its handle is gone.
  void note_dropped(const WorkState& work);

  bool established = false;  ///< Its join or split has succeeded.
  bool is_evicted = false;  ///< The other ranks go on without this one. Set before the group fails.
  std::optional<TimePoint> recovering_since;  ///< While a `recover` of it is pending.
  /// After a healthy GPU group has closed here: the world ranks that may still have it open.
  RankSet open_on;
  std::set<int> unused_on;  ///< The members that have left it, or have no handle or work of it.
  TimePoint warned_of_stall_at;
  /// For `make_plain_call`. Clearing a new one would show in a small call's time.
  Call plain_call;
  /// How often `subgroup` has been called, by the hash of its list.
  std::map<std::uint64_t, std::uint64_t> subgroups;
  Recovery recovery;  ///< Constant once it is established.

 private:
  struct RecoveringPeer {
    int member;
    Counts issued;
  };

  void replace_plain_work();
  void end_unstarted(WorkState& work, const ErrorInfo& cause);
  [[nodiscard]] MaybeError missing_peer(const WorkState& work) const;
  void note_failed(const WorkState& work);
  void check_against_recovering_peer();
  void end_failure_waits();

  std::shared_ptr<Runtime> runtime_;
  GroupControl* peers_;
  WorkObserver* observer_;
  std::array<std::shared_ptr<Backend>, 2> backends_;
  Sequencer order_;
  SignatureChecker signature_checker_{*this};
  std::optional<RecoveringPeer> recovering_peer_;
  bool replaced_ = false;
  Phase phase_ = Phase::open;
  MaybeError failure_;
  Error error_;
  Refusals refusals_;
  std::optional<int> missing_member_;  ///< A member that left while a work needed it.
  List<WorkState, InGroup> operations_;
  std::size_t operation_count_ = 0;
  /// Marked as having ended in its call. The next plain call reuses it if its handle is gone.
  WorkRef plain_work_;
  FlushTracker flushes_{*this};
  List<WorkState, InGroup> failure_waits_;
  List<WorkState, InGroup> replacement_waits_;
  bool withdrawing_ = false;
  std::vector<Error> cut_off_;
};

}  // namespace tutti::core
