#include "core/group_state.hpp"

#include <algorithm>
#include <utility>

#include "core/cancellation.hpp"
#include "core/util/error_data.hpp"

namespace tutti::core {

int GroupInfo::find_member(int world) const noexcept {
  const auto index = static_cast<std::size_t>(world);
  if (index < members.size() && members[index] == world) return world;
  const auto found = std::ranges::find(members, world);
  return found == members.end() ? -1 : static_cast<int>(found - members.begin());
}

GroupState::GroupState(std::shared_ptr<Runtime> runtime, GroupInfo info, GroupControl& peers,
                       WorkObserver& observer)
    : GroupInfo(std::move(info)),
      runtime_(std::move(runtime)),
      peers_(&peers),
      observer_(&observer),
      order_(rank, size()) {}

void GroupState::set_backend(Memory memory, std::shared_ptr<Backend> backend) {
  backends_[static_cast<std::size_t>(memory)] = std::move(backend);
}

Error GroupState::make_error(ErrorInfo cause, bool buffers_released) const {
  using enum Errc;
  const auto is = [&](auto... codes) { return ((cause.code == codes) || ...); };
  const bool is_failure = failure_ && failure_->code == cause.code;
  // A rank that is cut off from the majority names itself as the culprit. That is still
  // recoverable: only `recover` can tell whether the rank may go on.
  const bool own_fault = is_failure &&
                         std::ranges::count(failure_->culprits, world_rank(rank)) != 0 &&
                         (is_evicted || !is(peer_frozen));
  const bool recoverable =
      (is_failure || is(peer_left)) && !own_fault && !is(mismatch, closed, no_quorum);
  detail::ErrorAccess::Data data{std::move(cause), buffers_released, recoverable};
  if (is_failure && error_) data.receipt = detail::ErrorAccess::receipt(error_);
  return detail::ErrorAccess::make(std::move(data));
}

bool GroupState::is_group_failure(const Error& error) const {
  return error_ && &receipt_of(error) == &receipt_of(error_);
}

MaybeError GroupState::why_no_work() const {
  if (!failure_ && phase_ == Phase::open) return {};
  return failure_ && !replaced_ ? *failure_ : why_closed();
}

ErrorInfo GroupState::why_closed() const {
  if (replaced_)
    return {Errc::closed, "the group has been replaced; use the one that recover gave"};
  if (phase_ == Phase::recovering) return {Errc::closed, "recover has been called on the group"};
  return {Errc::closed, "the group has been shut down"};
}

void GroupState::end_unstarted(WorkState& work, const ErrorInfo& cause) {
  runtime_->finish(work, work.make_error(cause));
  if (observer_ != nullptr) runtime_->defer_record(*observer_, work);
  note_failed(work);
}

void GroupState::submit(Lock& lock, WorkState& work) {
  if (const MaybeError fault = why_no_work()) return end_unstarted(work, *fault);
  if (const std::size_t limit = runtime_->options().max_pending;
      !work.validation_error && operation_count_ >= limit) {
    work.validation_error = ErrorInfo{
        Errc::queue_full, core::format("{} works are pending, which is the limit; await some of "
                                       "them first, or raise EngineOptions::max_pending",
                                       limit)};
  }
  if (refusals_.holds_messages_back()) [[unlikely]] {
    if (MaybeError fault = refusals_.check_messages(work); !work.validation_error)
      work.validation_error = fault;
  }
  for (Call& call : work.calls) {
    if (work.graph_mode == GraphMode::planned) break;
    if (!work.validation_error || !is_message(call.kind)) order_.enter(call, work.memory);
  }
  if (recovering_peer_) [[unlikely]]
    check_against_recovering_peer();
  if (work.validation_error || failure_) {
    end_unstarted(work, work.validation_error ? *work.validation_error : *failure_);
  } else if (const MaybeError missing =
                 order_.departures() != 0 ? missing_peer(work) : MaybeError()) {
    refuse(work, *missing);
  } else {
    start(lock, work);
  }
  if (refusals_.has_peer_refusals()) [[unlikely]]
    compare_refusals();
}

void GroupState::replace_plain_work() {
  WorkRef work = runtime_->make_work(WorkKind::operation, {}, {});
  work->group = shared_from_this();
  work->calls.emplace_back();
  work->done = work->released = work->ended_in_call = true;
  plain_work_ = std::move(work);
}

WorkRef GroupState::start_plain_work(Lock& lock, const Options& options) {
  WorkRef work = std::move(plain_work_);
  work->ended_in_call = false;
  work->done.store(false, std::memory_order_relaxed);
  work->released.store(false, std::memory_order_relaxed);
  work->ended = {};
  work->timeout = options.timeout.value_or(op_timeout);
  start(lock, *work);
  return work;
}

void GroupState::note_peer_refusal(const CallId& call, ErrorInfo cause) {
  refusals_.add_from_peer(call, std::move(cause));
  compare_refusals();
}

void GroupState::compare_refusals() {
  for (const Memory memory : {Memory::host, Memory::device}) {
    // The latest call's buffers are still being checked, so this rank may yet refuse it too.
    if (memory == Memory::device && signature_checker_.has_unconfirmed()) continue;
    if (MaybeError fault =
            refusals_.compare(memory, order_.issued()[static_cast<std::size_t>(memory)]))
      fail(std::move(*fault));
  }
}

void GroupState::start(Lock& lock, WorkState& work) {
  runtime_->track(work);
  operations_.push(work);
  ++operation_count_;
  work.backend = backend(work.memory);
  if (observer_->sees_starts) [[unlikely]]
    observer_->note_start(work);
  work.backend->start(lock, work);
}

void GroupState::refuse(WorkState& work, const ErrorInfo& cause) {
  for (const Call& call : work.calls) order_.retract(call, work.memory);
  end_unstarted(work, cause);
}

void GroupState::await_failure(WorkState& work) {
  runtime_->track(work);
  failure_waits_.push(work);
  if (failure_ || phase_ == Phase::closed) end_failure_waits();
}

void GroupState::await_replacement(WorkState& work) {
  runtime_->track(work);
  replacement_waits_.push(work);
  if (failure_ || phase_ == Phase::closed) end_failure_waits();
}

void GroupState::note_replacement() {
  while (WorkState* wait = replacement_waits_.front()) runtime_->finish(*wait);
}

void GroupState::end_failure_waits() {
  while (WorkState* wait = replacement_waits_.pop()) failure_waits_.push(*wait);
  while (WorkState* wait = failure_waits_.front())
    runtime_->finish(*wait, failure_ ? error() : wait->make_error(why_closed()));
}

void GroupState::fail(ErrorInfo cause, NotifyPeers notify) {
  if (failure_ || phase_ == Phase::closed) return;
  failure_ = std::move(cause);
  error_ = make_error({failure_->code, core::format("'{}' has failed: {}", name, failure_->text),
                       failure_->culprits});
  if (notify == NotifyPeers::yes) peers_->tell_failure(*this);
  for (const auto& backend : backends_) {
    if (backend) backend->fail();
  }
  end_failure_waits();
  // A member that has heard of the failure first will never make its call.
  for (WorkState& work : runtime_->pending()) {
    if (work.is_subgroup && work.group.get() == this) interrupt(work, *failure_);
  }
  observer_->note_failure(*this);
  runtime_->wake();
  if (Scheduler* scheduler = runtime_->scheduler()) scheduler->note_failure();
}

void GroupState::note_departure(int member, const FinalCounters& counters) {
  if (failure_ || phase_ == Phase::closed) return;
  order_.note_departure(member, counters);
  for (const auto& backend : backends_) {
    if (backend) backend->note_departure();
  }
}

ErrorInfo GroupState::left(int member) const {
  return error_by_rank(member, Errc::peer_left, "has left the group without doing its part");
}

MaybeError GroupState::missing_rank(const WorkState& work) const {
  if (order_.departures() == 0) return {};
  for (const Call& call : work.calls) {
    if (const auto member = order_.missing_rank(call, work.memory)) return left(*member);
  }
  return {};
}

// No host message that is sent from now on can reach a rank that has left.
MaybeError GroupState::missing_peer(const WorkState& work) const {
  for (const Call& call : work.calls) {
    if (call.kind == Kind::send && work.memory == Memory::host && order_.has_left(call.peer))
      return left(call.peer);
  }
  return missing_rank(work);
}

void GroupState::begin_recovery() {
  // Fail the group, so that ranks waiting for this one learn at once which member is missing.
  if (missing_member_) fail(left(*missing_member_));
  mark_seen(error_);
  phase_ = Phase::recovering;
  withdraw_receives();
}

void GroupState::note_peer_recovering(int member, const Counts& issued) {
  recovering_peer_ = {member, issued};
  check_against_recovering_peer();
}

void GroupState::check_against_recovering_peer() {
  if (!recovering_peer_ ||
      std::ranges::equal(order_.issued(), recovering_peer_->issued, std::less_equal()))
    return;
  for (const Memory memory : {Memory::host, Memory::device}) {
    const Call latest{.number = order_.issued()[static_cast<std::size_t>(memory)]};
    if (const auto member = order_.missing_rank(latest, memory)) return fail(left(*member));
  }
  fail(error_by_rank(recovering_peer_->member, Errc::aborted,
                     "has called recover in place of this rank's collective; call recover too"));
}

void GroupState::unblock_recovery() {
  if (phase_ != Phase::open && operations_.empty()) return;
  fail(error_by_rank(recovering_peer_ ? recovering_peer_->member : rank, Errc::aborted,
                     "has been waiting in recover for half its window; call recover too"));
}

void GroupState::retire() {
  replaced_ = true;
  mark_seen(error_);  // The result of `recover` tells the program what was completed.
  close();
}

void GroupState::begin_drain() {
  if (phase_ != Phase::closed) phase_ = Phase::draining;
}

void GroupState::withdraw_receives() {
  withdrawing_ = true;
  for (WorkState& work : operations_) {
    if (work.backend->withdraw(work)) runtime_->finish(work, work.make_error(why_closed()));
  }
  withdrawing_ = false;
}

void GroupState::give_up() {
  while (WorkState* work = operations_.front()) work->backend->give_up(*work);
}

void GroupState::close() {
  if (phase_ == Phase::closed) return;
  if (!failure_ && !replaced_) peers_->tell_final_counters(*this, order_.final_counters());
  // Report the mismatch at shutdown: a send may have succeeded before its receiver found it.
  if (failure_ && failure_->code == Errc::mismatch) runtime_->unseen.add(*this, error_);
  phase_ = Phase::closed;
  peers_ = nullptr;
  runtime_->flush_record();
  plain_work_ = {};
  observer_ = nullptr;
  for (const auto& backend : backends_) {
    if (backend) backend->close();
  }
  end_failure_waits();
}

void GroupState::forget(WorkState& work) {  // NOLINT(misc-no-recursion): see FlushTracker
  operations_.remove(work);
  if (work.work_kind != WorkKind::operation) return;
  --operation_count_;
  runtime_->defer_record(*observer_, work);
  if (!work.error) {
    for (const Call& call : work.calls) order_.note_success(call, work.memory);
  } else if (!withdrawing_) {
    if (phase_ == Phase::draining) cut_off_.push_back(work.error);
    note_failed(work);
    flushes_.note_failed(work);
  }
  flushes_.finish_ready();
}

void GroupState::note_failed(const WorkState& work) {
  const ErrorInfo& cause = detail::ErrorAccess::cause(work.error);
  const bool failed_alone = !is_group_failure(work.error);
  const bool was_withdrawn = cause.code == Errc::cancelled || cause.code == Errc::abandoned;
  if (failed_alone && was_withdrawn) mark_seen(work.error);
  if (!work.internal) runtime_->unseen.add(*this, work.error);
  if (Backend* const own = backend(work.memory)) own->note_failed(work);
  if (failure_ || phase_ == Phase::closed) return;
  if (cause.code == Errc::peer_left) missing_member_ = find_member(cause.culprits.front());
  if (cause.code != Errc::invalid_argument && cause.code != Errc::queue_full) return;
  for (const CallId& call : refusals_.add(work))
    peers_->tell_refusal(*this, call, error_by_rank(rank, Errc::mismatch, "refused " + cause.text));
}

void GroupState::note_dropped(const WorkState& work) {
  if (failure_ || phase_ == Phase::closed || !refusals_.holds_back_for(work))
    return flushes_.keep_for_next(work);
  // Fail the group, or the program would never learn which of its messages were refused.
  mark_seen(work.error);
  fail(error_by_rank(
      rank, detail::ErrorAccess::cause(work.error).code,
      core::format("did not await a message that was refused: {}", work.error.what())));
  runtime_->unseen.add(*this, error_);
}

}  // namespace tutti::core
