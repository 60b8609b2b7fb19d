#pragma once

#include <cstdint>

#include "control/protocol/port.hpp"
#include "core/sequencer.hpp"

namespace tutti::control {

/// How certain it is that a departed rank has stopped taking part.
enum class ExitStatus : std::uint8_t {
  suspected,  ///< It may well be running.
  crashed,    ///< Its process has ended, but what it said last may not have been heard.
  confirmed,  ///< It has ended or left, and all that it had to say was heard first.
};

/// A notice: a message that is flooded over the control links, and that each rank handles once.
struct GossipMessage {
  enum class Type : std::uint8_t {
    lost,      ///< `rank` died or froze; `cause.text` goes after its name.
    exited,    ///< `rank` has left the job in good order.
    aborted,   ///< `rank` aborted its engine, with `cause`.
    stopping,  ///< `rank` is winding down, for `cause`. It fails nothing.
    /// The ranks in the body, a minority, give up on all others. Only they get this notice, and
    /// each turns it into `lost` notices.
    cut_off,

    group_failed,  ///< `group` has failed with `cause`.
    group_left,    ///< `rank` has left `group`, with `final_counters`.
    group_unused,  ///< `rank` has no handle and no work of `group` left.
    call_refused,  ///< `rank` has refused the collective of `group` that the body names.
    call_awaited,  ///< `rank` is held up in the call of `group` that the body names.

    recovering,  ///< `rank` has called `recover`. The body is a ViewChange.
    decided,     ///< The body is a Decision.
    refused,     ///< This `round` of an agreement has found no quorum, for `cause`.

    straggler_query,  ///< Who has not issued a collective? The body is the engine's.
    straggler_hint,   ///< `rank` may be the straggler that a query looks for.

    ping,  ///< Asks `rank` for a pong, by whatever links still work.
    pong,  ///< From `rank`. If it cannot accept links, `cause.text` says why.
    /// The data link number `round` of the pair `group` has failed with `cause`.
    link_failed,
  };

  /// Whether it says that `rank` is no longer in the job.
  [[nodiscard]] bool is_departure() const noexcept {
    return type == Type::lost || type == Type::exited;
  }

  Type type{};
  std::int32_t rank = 0;    ///< A world rank.
  std::uint64_t group = 0;  ///< Or a Paxos instance, a query's key or a pair of ranks.
  core::ErrorInfo cause{};
  core::FinalCounters final_counters{};
  ExitStatus exit_status = ExitStatus::suspected;
  std::uint32_t round = 0;
  Bytes body{};
  /// Marks a `lost` that follows from a `cut_off`. Its cause is about this rank, not the lost one.
  bool by_minority = false;
  FrameKind kind = FrameKind::notice;
};

constexpr std::uint64_t pair_of(int one, int other) noexcept {
  return (static_cast<std::uint64_t>(std::min(one, other)) << 32U) |
         static_cast<std::uint32_t>(std::max(one, other));
}
/// The other rank of the pair, or -1 if `rank` is not in it.
constexpr int partner_in(std::uint64_t pair, int rank) noexcept {
  const auto lower = static_cast<int>(pair >> 32U);
  const auto higher = static_cast<int>(pair & UINT32_MAX);
  if (rank == lower) return higher;
  return rank == higher ? lower : -1;
}

void fields(auto& wire, core::PeerCounters& m) { wire(m.peer, m.sent, m.received); }
void fields(auto& wire, GossipMessage& m) {
  wire(m.kind, m.type, m.rank, m.group, m.cause, m.final_counters.collectives,
       m.final_counters.traffic, m.exit_status, m.round, m.body, m.by_minority);
}
bool is_valid(const GossipMessage& notice);

}  // namespace tutti::control
