// Checks on messages from other processes, so that later code can use their numbers unchecked.

#include <algorithm>

#include "control/protocol/alert.hpp"
#include "control/protocol/view_change.hpp"

namespace tutti::control {
namespace {

bool is_rank(std::int64_t rank) { return rank >= 0 && rank < core::max_ranks; }

bool count_up_from(const std::vector<PeerInfo>& peers, int rank) {
  return std::ranges::all_of(peers,
                             [&](const PeerInfo& peer_info) { return peer_info.rank == rank++; });
}

}  // namespace

bool is_valid(const PeerInfo& peer_info) {
  return is_rank(peer_info.rank) && peer_info.launch_rank >= 0 &&
         peer_info.launch_rank < max_world_size && peer_info.size >= 1 &&
         peer_info.size <= max_world_size && peer_info.transport <= HostTransport::tcp &&
         peer_info.liveness_ns >= 0;
}

bool is_valid(const StoreMessage& message) {
  using enum StoreMessage::Type;
  const std::vector<PeerInfo>& peers = message.peer_table.peers;
  if (message.type > probe || message.absent_count < 0) return false;
  if (message.type != complete && message.type != admit) return true;
  const auto is_in_job = [&](const GossipMessage& notice) {
    return notice.rank < std::ssize(peers);
  };
  return count_up_from(peers, 0) && (peers.empty() || peers.front().size <= std::ssize(peers)) &&
         std::ranges::all_of(message.history, is_in_job);
}

bool is_valid(const ViewChange& change) {
  return change.kind <= ViewChangeKind::propose && change.window_ns >= 0;
}

bool is_valid(const Decision& decision) {
  return decision.newcomers.empty() ||
         count_up_from(decision.newcomers, decision.newcomers.front().rank);
}

bool is_valid(const Alert& alert) {
  return is_rank(alert.rank) && alert.level <= Alert::Level::long_overdue;
}

bool is_valid(const GossipMessage& notice) {
  using enum GossipMessage::Type;
  if (notice.kind != FrameKind::notice || notice.type > link_failed ||
      notice.exit_status > ExitStatus::confirmed || !is_rank(notice.rank)) {
    return false;
  }
  if (notice.type == recovering) return decode<ViewChange>(notice.body).has_value();
  return notice.type != decided || decision_in(notice).has_value();
}

}  // namespace tutti::control
