// How the host backend ends works that cannot finish.

#include <algorithm>

#include "core/ending.hpp"
#include "host/host_backend.hpp"
#include "host/host_work.hpp"

namespace tutti::host {
namespace {

using namespace std::chrono_literals;
using core::Cause;
using core::Fault;
using core::text;
using core::WorkState;

/// How long a broken link waits for the notice that says why its peer has gone.
constexpr core::Duration notice_grace = 1s;

}  // namespace

void HostBackend::stop_transfers(WorkState& work) {
  for (Transfer& message : host_work(work).messages) transport_->cancel(message);
  const bool running = collectives_.front() == &work;
  collectives_.remove(work);
  if (!running) return;
  runner_.stop();
  transport_->request_turn(*this);
}

void HostBackend::stop(WorkState& work, const Cause& cause) {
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
  const Cause cause = *group_.failure();
  for (WorkState& work : group_.operations()) {
    if (work.backend == this) stop(work, cause);
  }
  close();
}

std::vector<const Transfer*> HostBackend::open_transfers(const WorkState& work) const {
  std::vector<const Transfer*> open;
  for (const Transfer& message : host_work(work).messages) {
    if (message.open()) open.push_back(&message);
  }
  // Its own, or those that it is queued behind.
  if (collectives_.holds(work)) runner_.add_open_transfers(open);
  return open;
}

void HostBackend::explain(const WorkState& work, Cause& cause) const {
  std::vector<int>& peers = cause.culprits;
  if (collectives_.holds(work)) runner_.add_watched_peers(peers);
  bool cycle = false;
  for (const Transfer* transfer : open_transfers(work)) {
    if (transfer->peer == any_peer) continue;
    peers.push_back(transfer->peer);
    cycle = cycle || (transfer->header.kind == core::Kind::send &&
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

/// Why a receive will never be matched, if all that could match it has come and gone.
Fault HostBackend::starved(const Transfer& receive) const {
  if (receive.stage != Transfer::Stage::posted || !core::is_message(receive.header.kind)) return {};
  const core::Order& order = group_.order();
  const auto exhausted = [&](int member) {
    return order.has_left(member) &&
           transport_->matcher().arrivals(group_.id, group_.world_rank(member)) >=
               order.host_messages_from(member);
  };
  if (receive.peer != any_peer) {
    const int member = group_.find_member(receive.peer);
    return exhausted(member) ? Fault(group_.left(member)) : Fault();
  }
  Cause cause{Errc::peer_left, "all other ranks have left the group"};
  for (int member = 0; member < group_.size(); ++member) {
    if (member == group_.rank) continue;
    if (!exhausted(member)) return {};
    cause.culprits.push_back(group_.world_rank(member));
  }
  return cause.culprits.empty() ? Fault() : cause;
}

void HostBackend::check(WorkState& work) {
  Fault fault = group_.missing_rank(work);
  for (const Transfer* transfer : open_transfers(work)) {
    if (!fault) fault = starved(*transfer);
    if (transfer->channel == nullptr || !transfer->channel->strands(*transfer)) continue;
    const int member = group_.find_member(transfer->peer);
    if (transfer->direction == Transfer::Direction::connect && group_.order().has_left(member)) {
      fault = group_.left(member);
    }
    core::doom(work, notice_grace,
               {Errc::network_error,
                text("the link from rank ", group_.world_rank(group_.rank), " to ",
                     group_.describe(member), " ", transfer->channel->problem()),
                {transfer->peer}});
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
  recheck();
}

}  // namespace tutti::host
