#pragma once

// Decides which ranks are lost, from the alerts of all ranks that can reach each other. The term
// and the idea, that several observers must agree, are from Rapid (Suresh et al., USENIX ATC 2018).

#include <cstdint>
#include <vector>

#include "control/protocol/alert.hpp"
#include "control/protocol/gossip_message.hpp"
#include "core/util/rank_set.hpp"

namespace tutti::control {

/// A rank that still has a working link, but has long been unable to reach most neighbours.
struct PoorlyConnected {
  std::int32_t rank = 0;
  std::int32_t reachable = 0;  ///< Neighbours.
  core::RankSet unreachable{};
};

/// What a part of the job has answered to a poll.
struct PollResult {
  core::RankSet present{};
  std::vector<Alert> alerts{};  ///< One for each suspected rank, sorted by rank.
  std::vector<PoorlyConnected> poorly_connected{};
  bool dialing = false;  ///< A rank is still opening a link, which may lead to more ranks.
  bool broken = false;   ///< Answers may have been lost on the way.

  /// One rank's answer.
  static PollResult of(int rank, std::vector<Alert> alerts, int reachable, bool dialing);
  void add(const PollResult& other);
};

void fields(auto& wire, PoorlyConnected& m) { wire(m.rank, m.reachable, m.unreachable); }
void fields(auto& wire, PollResult& m) {
  wire(m.present, m.alerts, m.poorly_connected, m.dialing, m.broken);
}

/// The notices that follow from a complete poll: `lost` ones, or a `cut_off` from `rank`. `live` is
/// the ranks of the job that are not gone.
std::vector<GossipMessage> detect_cut(const PollResult& poll, const core::RankSet& live, int rank);

}  // namespace tutti::control
