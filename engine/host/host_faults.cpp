// How the host backend ends works that cannot finish.

#include <algorithm>

#include "core/cancellation.hpp"
#include "host/host_backend.hpp"
#include "host/host_work.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::host {
namespace {

using namespace std::chrono_literals;
using core::ErrorInfo;
using core::MaybeError;
using core::text;
using core::WorkState;

/// How long a work waits for a notice that says more than its own rank can tell.
constexpr core::Duration notice_grace = 1s;

}  // namespace

void HostBackend::stop_transfers(WorkState& work) {
  for (Transfer& message : host_work(work).messages) transport_->cancel(message);
  const bool running = collectives_.front() == &work;
  collectives_.remove(work);
  if (!running) return;
  executor_.stop();
  transport_->request_turn(*this);
}

void HostBackend::stop(WorkState& work, const ErrorInfo& cause) {
  stop_transfers(work);
  group_.runtime().finish(work, work.make_error(cause));
}

bool HostBackend::withdraw(WorkState& work) {
  const auto& messages = host_work(work).messages;
  const auto unmatched = [](const Transfer& message) {
    return message.stage == Transfer::Stage::posted;
  };
  if (messages.size() != work.calls.size() || !std::ranges::all_of(messages, unmatched))
    return false;
  stop_transfers(work);
  return true;
}

void HostBackend::fail() {
  const ErrorInfo cause = *group_.failure();
  for (WorkState& work : group_.operations()) {
    if (work.backend == this) stop(work, cause);
  }
  close();
}

void HostBackend::on_out_of_memory() {
  const std::string description = os::spend_memory_reserve();
  group_.fail(group_.error_by_rank(group_.rank, Errc::resource_exhausted, description));
}

void HostBackend::on_mismatch(const Transfer& transfer) {
  ErrorInfo cause =
      core::mismatch(group_, group_.find_member(transfer.peer), transfer.arrived.signature(),
                     group_.rank, transfer.header.signature());
  // A rank skips a collective by refusing it, and its notice says why.
  const bool skipped =
      !core::is_message(transfer.header.kind) && transfer.arrived.number != transfer.header.number;
  skipped ? core::fail_after(*transfer.work, notice_grace, std::move(cause))
          : group_.fail(std::move(cause));
}

bool HostBackend::waits_for_message(const WorkState& work, std::size_t call) const {
  if (!core::is_message(work.calls[call].kind)) return false;
  const auto place = std::ranges::count_if(std::span(work.calls).first(call), [](const auto& each) {
    return !core::is_collective(each.kind);
  });
  return host_work(work).messages[static_cast<std::size_t>(place)].open();
}

std::vector<const Transfer*> HostBackend::open_transfers(const WorkState& work) const {
  std::vector<const Transfer*> open;
  for (const Transfer& message : host_work(work).messages) {
    if (message.open()) open.push_back(&message);
  }
  // Its own, or those that it is queued behind.
  if (collectives_.holds(work)) executor_.add_open_transfers(open);
  return open;
}

void HostBackend::explain(const WorkState& work, ErrorInfo& cause) const {
  std::vector<int>& peers = cause.culprits;
  if (collectives_.holds(work)) executor_.add_watched_peers(peers);
  bool cycle = false;
  for (const Transfer* transfer : open_transfers(work)) {
    if (transfer->peer == any_peer) continue;
    peers.push_back(transfer->peer);
    cycle = cycle || (transfer->header.kind == core::Kind::send &&
                      transfer->channel->sender.awaits_reply_to(*transfer) &&
                      transport_->matcher().holds_offer(group_.id, transfer->peer));
  }
  std::ranges::sort(peers);
  peers.erase(std::ranges::unique(peers).begin(), peers.end());
  if (peers.empty()) return;
  cause.text +=
      text(", waiting for ", peers.size() == 1 ? group_.describe(group_.find_member(peers.front()))
                                               : core::name_ranks(peers));
  if (cycle) {
    cause.text +=
        ", which is waiting in a send to this rank: a wait cycle, "
        "so start the recv before awaiting the send, or batch the two";
  }
}

/// Whether a peer that has left did so without the message. Of one that it has pulled, only its
/// reply tells.
bool HostBackend::is_unwanted(const Transfer& send) const {
  return send.header.kind == core::Kind::send &&
         !(send.channel->draining && send.channel->sender.awaits_reply_to(send));
}

/// Why a receive will never be matched, if all that could match it has come and gone.
MaybeError HostBackend::can_never_match(const Transfer& receive) const {
  if (receive.stage != Transfer::Stage::posted || !core::is_message(receive.header.kind)) return {};
  const core::Sequencer& order = group_.order();
  const auto exhausted = [&](int member) {
    return order.has_left(member) &&
           transport_->matcher().arrivals(group_.id, group_.world_rank(member)) >=
               order.host_messages_from(member);
  };
  if (receive.peer != any_peer) {
    const int member = group_.find_member(receive.peer);
    return exhausted(member) ? MaybeError(group_.left(member)) : MaybeError();
  }
  ErrorInfo cause{Errc::peer_left, "all other ranks have left the group"};
  for (int member = 0; member < group_.size(); ++member) {
    if (member == group_.rank) continue;
    if (!exhausted(member)) return {};
    cause.culprits.push_back(group_.world_rank(member));
  }
  return cause.culprits.empty() ? MaybeError() : cause;
}

void HostBackend::check(WorkState& work) {
  MaybeError fault = group_.missing_rank(work);
  for (const Transfer* transfer : open_transfers(work)) {
    if (!fault) fault = can_never_match(*transfer);
    if (transfer->channel == nullptr) continue;
    const int member = group_.find_member(transfer->peer);
    // While its peer is in the group, a failed link is the job's to judge.
    if (!group_.order().has_left(member)) continue;
    const bool stranded = transfer->channel->is_broken_for(*transfer);
    if (is_unwanted(*transfer) || (stranded && transfer->direction == Transfer::Direction::connect))
      fault = group_.left(member);
    if (!stranded) continue;
    core::fail_after(
        work, notice_grace,
        {Errc::network_error, text("the link from rank ", group_.world_rank(group_.rank), " to ",
                                   group_.describe(member), " ", transfer->channel->problem())});
  }
  if (!fault) return;
  // A batch may have begun exchanges with live ranks, who would wait for the rest of them.
  if (work.calls.size() > 1 && !withdraw(work)) {
    group_.fail(*fault);
  } else {
    stop(work, *fault);
  }
}

void HostBackend::recheck() {
  std::vector<WorkState*> works;
  for (WorkState& work : group_.operations()) {
    if (work.backend == this) works.push_back(&work);
  }
  for (WorkState* work : works) {
    if (!work->done) check(*work);
  }
}

void HostBackend::note_departure() {
  const int member = group_.order().latest_departure();
  transport_->matcher().expect_last(group_.id, group_.world_rank(member),
                                    group_.order().host_messages_from(member));
  transport_->drain(group_.world_rank(member));
  recheck();
}

}  // namespace tutti::host
