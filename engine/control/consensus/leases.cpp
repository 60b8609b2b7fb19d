#include "control/consensus/leases.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/util/hash.hpp"

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Duration;
using core::RankSet;
using core::TimePoint;

/// A frozen rank delays a round by three heartbeats, and the others' leases must outlast that.
constexpr int heartbeats_in_a_term = 5;
/// A holder ends its lease early by the term divided by this, in case its clock is slow.
constexpr int drift = 64;

}  // namespace

Leases::Leases(Port& port, Holder& holder, const Membership& membership)
    : port_(port), holder_(holder), membership_(membership), monitor_(membership.monitor()) {
  exempt_.insert(membership.rank());
}

bool Leases::is_failure(const GossipMessage& notice) noexcept {
  using enum GossipMessage::Type;
  return notice.is_departure() || notice.type == aborted || notice.type == group_failed ||
         notice.type == decided;
}

void Leases::start(TimePoint now) {
  started_ = true;
  due_ = std::min(due_, now + heartbeat());
}

void Leases::note_chained_groups(TimePoint now) {
  if (!std::exchange(chained_, true)) start_round_soon(now);
}

void Leases::on_notice(const GossipMessage& notice, TimePoint now) {
  if (!is_failure(notice)) return;
  if (round_) round_->saw_failure = true;
  if (notice.is_departure() && notice.exit_status != ExitStatus::suspected) {
    exempt_.insert(notice.rank);
    release(exempt_, now);
  }
  start_round_soon(now);
}

void Leases::fence(OnFence on_fence, TimePoint now) {
  fences_.push_back({grants_, std::move(on_fence)});
  release(exempt_, now);
  start_round_soon(now);
}

void Leases::release(const RankSet& holders, TimePoint now) {
  for (Fence& fence : fences_) {
    TimePoint end = now;
    for (Grant& grant : fence.grants) {
      grant.holders = grant.holders.without(holders);
      if (!grant.holders.empty()) end = std::max(end, grant.until);
    }
    if (end < fence.end) fence.on_fence(fence.end = end);
  }
}

// Ranks tend to want a round at the same time, and one serves all, so their starts are staggered.
Duration Leases::stagger() const {
  const auto turn = static_cast<int>(core::mix(highest_.number, membership_.rank()) % 16);
  const auto spread = static_cast<int>(std::bit_width(static_cast<unsigned>(membership_.size())));
  return 250us * turn * std::max(spread - 3, 0);
}

void Leases::start_round_soon(TimePoint now) {
  retries_ = 0;
  if (!round_) due_ = std::min(due_, now + stagger());
}

void Leases::send(const std::vector<LinkId>& links, const Message& message) {
  const Bytes frame = encode(message);
  for (const LinkId link : links) {
    if (monitor_.links().contains(link)) port_.send(link, frame);
  }
}

void Leases::on_frame(LinkId link, Frame frame, TimePoint now) {
  const auto message = decode<Message>(frame);
  if (!message) return;
  const Step step = message->step;
  if (message->id > highest_) {
    if (step == Step::probe) return join(message->id, link, now);
    // This rank has missed some rounds, so its own was declined.
    if (round_) commit(*round_, {.invalid = true}, now);
    highest_ = message->id;
    return;
  }
  if (round_ && message->id == highest_) {
    Round& round = *round_;
    if (link == round.parent && step == Step::commit) return commit(round, *message, now);
    if (link == round.parent && step == Step::grant && round.step == Step::present)
      return begin_granting(round, *message);
    const bool is_child = step == (round.step == Step::probe ? Step::present : Step::granted);
    // If two probes cross on a link, each counts as the answer to the other.
    const bool declines =
        round.step == Step::probe && (step == Step::probe || step == Step::decline);
    if ((is_child || declines) && std::erase(round.awaited, link) != 0) {
      if (declines) return;
      round.children.push_back(link);
      round.answer.ranks.insert(message->ranks);
      round.answer.invalid |= message->invalid;
      round.answer.chained |= message->chained;
      return;
    }
  }
  if (step == Step::probe) send({link}, {.id = highest_, .step = Step::decline});
}

void Leases::join(Id id, std::optional<LinkId> parent, TimePoint now) {
  highest_ = id;
  Round& round = round_.emplace(Round{parent, now});
  for (const auto& [link, state] : monitor_.links()) {
    if (link != parent && !monitor_.is_silent(state, now)) round.awaited.push_back(link);
  }
  send(round.awaited, {.id = id, .step = Step::probe});
  due_ = now + ((parent ? 3 : 2) * heartbeat()) + stagger();
}

void Leases::begin_granting(Round& round, const Message& grant) {
  round.step = Step::grant;
  round.present = grant.ranks;
  round.term = std::clamp(Duration(grant.term_ns), Duration::zero(), max_lease);
  round.awaited = std::exchange(round.children, {});
  send(round.awaited, grant);
  round.answer = {};
}

// Each holder has joined the round by now, and counts the term from then.
void Leases::record_grant(const Round& round, TimePoint now) {
  const Grant grant{round.present, now + round.term};
  std::erase_if(grants_, [&](const Grant& earlier) {
    return earlier.until <= now ||
           (earlier.until <= grant.until && earlier.holders.without(grant.holders).empty());
  });
  grants_.push_back(grant);
}

void Leases::advance(Round& round, TimePoint now) {
  const auto is_lost = [&](LinkId link) { return !monitor_.works(link, now); };
  if (round.parent && is_lost(*round.parent)) return commit(round, {.invalid = true}, now);
  std::erase_if(round.awaited, is_lost);
  const auto answer = [&](Step step) -> Message& {
    round.answer.id = highest_;
    round.answer.step = round.step = step;
    round.answer.ranks.insert(membership_.rank());
    if (round.parent) send({*round.parent}, round.answer);
    return round.answer;
  };
  if (round.step == Step::probe && round.awaited.empty() && holder_.is_settled()) {
    round.saw_failure = false;
    const Message& present = answer(Step::present);
    if (round.parent) return;
    begin_granting(round, {.id = highest_,
                           .step = Step::grant,
                           .ranks = present.ranks,
                           .term_ns = (heartbeats_in_a_term * heartbeat()).count()});
  }
  if (round.step == Step::grant && round.awaited.empty()) {
    record_grant(round, now);
    round.answer.invalid |= round.saw_failure || !holder_.is_settled();
    round.answer.chained |= chained_;
    const Message& granted = answer(Step::granted);
    if (!round.parent) commit(round, granted, now);
  }
}

void Leases::commit(Round& round, Message outcome, TimePoint now) {
  outcome.id = highest_;
  outcome.step = Step::commit;
  outcome.chained = chained_ |= outcome.chained;
  send(round.children, outcome);
  send(round.awaited, outcome);
  bool succeeded = !outcome.invalid && round.step == Step::granted && !round.saw_failure &&
                   outcome.ranks.contains(membership_.rank());
  if (succeeded) {
    release(outcome.ranks, now);
    const Lease lease{round.joined + round.term - (round.term / drift),
                      membership_.live().without(outcome.ranks)};
    succeeded = lease.missing.empty();
    if (started_ && (succeeded || !outcome.chained)) holder_.renew(lease);
  }
  const Duration pause =
      succeeded ? heartbeat() : std::min<Duration>(500us * (1U << retries_), heartbeat());
  retries_ = succeeded ? 0 : std::min(retries_ + 1, 12U);
  due_ = now + (round.parent ? 2 * pause : pause) + stagger();
  round_.reset();
}

TimePoint Leases::tick(TimePoint now) {
  std::erase_if(fences_, [&](const Fence& fence) { return fence.end <= now; });
  if (membership_.connected() &&
      std::exchange(neighbours_, monitor_.reachable()) < monitor_.reachable()) {
    start_round_soon(now);
  }
  const auto wants_a_round = [&] {
    return !membership_.evicted() && (has_fences() || (started_ && !membership_.leaving()));
  };
  if (now >= due_ && wants_a_round()) join({highest_.number + 1, membership_.rank()}, {}, now);
  if (round_ && !membership_.evicted()) advance(*round_, now);
  std::erase_if(fences_, [&](const Fence& fence) { return fence.end <= now; });
  TimePoint next = wants_a_round() ? due_ : core::never;
  for (const Fence& fence : fences_) next = std::min(next, fence.end);
  return next;
}

}  // namespace tutti::control
