#include "control/consensus/paxos.hpp"

#include <algorithm>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using core::Duration;
using core::TimePoint;

/// Past the window, the leader gives up after this many waves that lost answers.
constexpr int max_late_tries = 12;

TimePoint after_ns(TimePoint now, std::int64_t length) {
  return core::after(now, Duration(std::max<std::int64_t>(length, 0)));
}

}  // namespace

void Paxos::propose(const ViewChange& change) {
  if (decided_.contains(change.instance())) return;
  const Instance& own = instances_[change.instance()];
  if (own.open) return;
  port_.announce({.type = GossipMessage::Type::recovering,
                  .rank = membership_.rank(),
                  .group = change.instance(),
                  .round = own.round + 1,
                  .body = encode(change)});
}

void Paxos::vote(std::uint64_t instance, const Vote& vote) {
  const auto found = instances_.find(instance);
  if (found != instances_.end() && found->second.open) found->second.vote = vote;
}

Paxos::Instance& Paxos::open(const ViewChange& change, std::uint32_t round, TimePoint window_end) {
  Instance& own = instances_[change.instance()];
  if (own.change.members.empty()) own.exited_before = exited_;
  if (own.change.members.empty() || round > own.round) own.change = change;
  if (round <= own.round) return own;
  own.round = round;
  own.open = true;
  own.is_half_over = false;
  own.window_end = window_end;
  own.tries = own.late_tries = 0;
  own.next_try = {};
  return own;
}

void Paxos::on_notice(const GossipMessage& notice, TimePoint now) {
  if (notice.is_departure() && notice.exit_status == ExitStatus::confirmed)
    exited_.insert(notice.rank);
  if (decided_.contains(notice.group)) return;
  if (notice.type == GossipMessage::Type::recovering) {
    if (const auto change = decode<ViewChange>(notice.body)) {
      open(*change, notice.round, after_ns(now, change->window_ns));
    }
  } else if (notice.type == GossipMessage::Type::decided) {
    decided_[notice.group] = notice;
    instances_.erase(notice.group);
  } else if (notice.type == GossipMessage::Type::refused) {
    Instance& own = instances_[notice.group];
    if (notice.round < own.round) return;
    own.round = notice.round;
    own.open = false;
    own.vote.reset();
  }
}

void Paxos::on_frame(LinkId link, Frame frame, TimePoint now) {
  const auto message = decode<Message>(frame);
  if (!message) return;
  if (!message->is_answer) return on_wave(link, *message, now);
  const auto found = instances_.find(message->instance);
  if (found == instances_.end() || found->second.promised != message->stage) return;
  std::optional<EchoRound>& wave = found->second.wave;
  if (!wave) return;
  std::erase(wave->awaited, link);
  wave->votes.add(message->votes);
}

void Paxos::on_wave(LinkId link, const Message& message, TimePoint now) {
  if (const auto found = decided_.find(message.instance); found != decided_.end()) {
    return port_.send(link, encode(found->second));
  }
  Instance& own =
      open(message.decision.change, message.round, after_ns(now, message.window_left_ns));
  if (message.stage > own.promised) {
    begin_wave(own, message.stage, message.decision, link, now);
  } else if (message.stage < own.promised || std::ranges::count(own.told, link) == 0) {
    answer(link, message.instance, message.stage, {.broken = message.stage < own.promised});
  } else if (own.wave) {
    std::erase(own.wave->awaited, link);  // The waves crossed; each answers the other.
  }
}

void Paxos::answer(LinkId link, std::uint64_t instance, Stage stage, VoteSet votes) {
  if (!membership_.monitor().links().contains(link)) return;
  port_.send(
      link,
      encode(Message{
          .is_answer = true, .instance = instance, .stage = stage, .votes = std::move(votes)}));
}

void Paxos::begin_wave(Instance& own, Stage stage, const Decision& decision,
                       std::optional<LinkId> parent, TimePoint now) {
  own.promised = stage;
  if (stage.accepting) {
    own.accepted_in = stage.ballot;
    own.accepted = decision;
  }
  const Bytes frame = encode(Message{.instance = own.change.instance(),
                                     .stage = stage,
                                     .round = own.round,
                                     .window_left_ns = (own.window_end - now).count(),
                                     .decision = decision});
  EchoRound wave{parent};
  own.told.clear();
  for (const auto& [id, link] : membership_.monitor().links()) {
    if (id == parent || membership_.monitor().is_silent(link, now)) continue;
    port_.send(id, frame);
    own.told.push_back(id);
  }
  wave.awaited = own.told;
  own.wave = std::move(wave);
}

VoteSet Paxos::own_answer(const Instance& own) const {
  VoteSet votes;
  if (!own.promised.accepting) {
    votes.accepted_in = own.accepted_in;
    votes.accepted = own.accepted;
  }
  if (!own.change.members.contains(membership_.rank())) return votes;
  if (declined_.contains(own.change.group)) {
    votes.leavers.insert(membership_.rank());
  } else if (own.vote) {
    votes.voters.insert(membership_.rank());
    votes.vote = *own.vote;
  } else {
    votes.abstainers.insert(membership_.rank());
  }
  return votes;
}

bool Paxos::settle_wave(Instance& own, TimePoint now) {
  if (!own.wave) return false;
  const auto is_lost = [&](LinkId id) { return !membership_.monitor().works(id, now); };
  if (std::erase_if(own.wave->awaited, is_lost) != 0) own.wave->votes.broken = true;
  if (!own.wave->awaited.empty()) return false;
  const VoteSet mine = own_answer(own);
  const bool may_yet_vote = !mine.abstainers.empty() && own.open && now < own.window_end;
  if (may_yet_vote && !own.promised.accepting) return false;

  EchoRound wave = std::move(*own.wave);
  own.wave.reset();
  wave.votes.add(mine);
  if (wave.parent) {
    answer(*wave.parent, own.change.instance(), own.promised, std::move(wave.votes));
  } else if (own.open) {
    conclude(own, wave.votes, now);
  }
  return true;
}

void Paxos::conclude(Instance& own, const VoteSet& votes, TimePoint now) {
  const bool accepting = own.promised.accepting;
  if (!accepting) own.rule = votes.vote;
  const Quorum quorum(own.change, votes, own.rule, membership_.gone(), own.exited_before);
  const bool late = now >= own.window_end;
  const bool settled = !votes.broken && (late || quorum.complete());
  GossipMessage outcome{.rank = membership_.rank(), .group = own.change.instance()};

  if (accepting && !votes.broken && quorum.is_accepted()) {
    outcome.type = GossipMessage::Type::decided;
    outcome.body = encode(own.accepted);
  } else if (!accepting && settled && quorum.has_quorum()) {
    const Ballot ballot = own.promised.ballot;
    const bool bound = votes.accepted_in.number != 0;
    return begin_wave(own, {ballot, true},
                      bound ? votes.accepted : quorum.proposal(ballot, membership_.size()), {},
                      now);
  } else if (quorum.all_heard() &&
             ((!accepting && settled) || (late && ++own.late_tries > max_late_tries))) {
    // A leader that is cut off must not end the round for a majority that it cannot hear. The
    // missing ranks soon either answer or are declared lost.
    outcome.type = GossipMessage::Type::refused;
    outcome.round = own.round;
    outcome.cause = quorum.shortfall();
  } else {
    return;
  }
  own.next_try = core::never;
  port_.announce(outcome);
}

bool Paxos::leads(const Instance& own) const {
  if (!own.open || !own.change.members.contains(membership_.rank())) return false;
  for (const auto& run : own.change.members.runs) {
    for (int rank = run.first; rank < run.end; ++rank) {
      if (!membership_.gone().contains(rank)) return rank == membership_.rank();
    }
  }
  return false;
}

TimePoint Paxos::tick(Instance& own, TimePoint now) {
  for (;;) {
    if (settle_wave(own, now)) continue;
    if (!leads(own) || now < own.next_try || (own.wave && !own.wave->parent)) break;
    own.next_try = now + (1ms * (1U << static_cast<unsigned>(std::min(own.tries++, 8))));
    begin_wave(own, {{own.promised.ballot.number + 1, membership_.rank()}}, {own.change}, {}, now);
  }
  if (!own.open) return core::never;
  const TimePoint half_time = own.window_end - (Duration(own.change.window_ns) / 2);
  if (now >= half_time && !std::exchange(own.is_half_over, true))
    port_.half_window_elapsed(own.change);
  TimePoint next = core::never;
  for (const TimePoint time : {half_time, own.window_end, own.next_try}) {
    if (time > now) next = std::min(next, time);
  }
  return next;
}

void Paxos::extend_windows(Duration pause) {
  for (auto& [instance, own] : instances_) own.window_end = core::after(own.window_end, pause);
}

TimePoint Paxos::tick(TimePoint now) {
  TimePoint next = core::never;
  for (auto& [instance, own] : instances_) next = std::min(next, tick(own, now));
  return next;
}

}  // namespace tutti::control
