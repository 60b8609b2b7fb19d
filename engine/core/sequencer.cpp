#include "core/sequencer.hpp"

#include <utility>

namespace tutti::core {
namespace {

constexpr std::size_t index(Memory memory) { return static_cast<std::size_t>(memory); }

}  // namespace

std::uint64_t* Sequencer::counter(const Call& call, Memory memory) {
  if (call.kind == Kind::connect) return nullptr;
  if (!is_message(call.kind)) return &collectives_[index(memory)];
  if (call.peer == any_peer) return &from_any_peer_;
  PeerCounters& traffic = traffic_[static_cast<std::size_t>(call.peer)];
  return &(call.kind == Kind::send ? traffic.sent : traffic.received)[index(memory)];
}

void Sequencer::enter(Call& call, Memory memory) {
  if (std::uint64_t* count = counter(call, memory)) call.number = ++*count;
}

void Sequencer::retract(const Call& call, Memory memory) {
  if (is_message(call.kind) && call.number != 0) --*counter(call, memory);
}

void Sequencer::unnumber(Call& call, Memory memory) {
  if (std::exchange(call.number, 0) != 0) --*counter(call, memory);
}

FinalCounters Sequencer::final_counters() const {
  FinalCounters result{collectives_, {}};
  for (int peer = 0; const PeerCounters& traffic : traffic_) {
    if (traffic.sent != Counts{} || traffic.received != Counts{}) {
      result.traffic.push_back({peer, traffic.sent, traffic.received});
    }
    ++peer;
  }
  return result;
}

void Sequencer::note_departure(int rank, const FinalCounters& counters) {
  latest_departure_ = rank;
  DepartedRank& departure = departed_[rank];
  departure.collectives = counters.collectives;
  for (const PeerCounters& traffic : counters.traffic) {
    if (traffic.peer == rank_) departure.with_us = traffic;
  }
}

std::uint64_t Sequencer::host_messages_from(int rank) const {
  return departed_.at(rank).with_us.sent[index(Memory::host)];
}

std::optional<int> Sequencer::missing_rank(const Call& call, Memory memory) const {
  if (!is_message(call.kind)) {
    for (const auto& [rank, departure] : departed_) {
      if (call.number > departure.collectives[index(memory)]) return rank;
    }
    return {};
  }
  const auto found = departed_.find(call.peer);
  if (found == departed_.end() || memory == Memory::host) return {};
  const PeerCounters& theirs = found->second.with_us;
  const bool missing =
      call.number > (call.kind == Kind::send ? theirs.received : theirs.sent)[index(memory)];
  return missing ? std::optional(call.peer) : std::nullopt;
}

}  // namespace tutti::core
