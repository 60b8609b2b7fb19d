#include "job/join_state.hpp"

#include <algorithm>

#include "control/shm_policy.hpp"

namespace tutti::job {

void JoinState::set_peer_table(const control::PeerTable& peer_table) {
  peer_table_ = peer_table;
  std::vector<std::string> names;
  names.reserve(peer_table.peers.size());
  for (const control::PeerInfo& peer_info : peer_table.peers) names.push_back(peer_info.describe());
  names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
}

std::string JoinState::name_of(int rank) const {
  return names_ ? (*names_)[static_cast<std::size_t>(rank)] : core::format("rank {}", rank);
}

bool JoinState::any_asks(const std::vector<int>& members, bool control::PeerInfo::* option) const {
  const std::span peer_infos = peer_table_.peers;
  return std::ranges::any_of(peer_infos.first(static_cast<std::size_t>(peer_infos.front().size)),
                             option) ||
         std::ranges::any_of(
             members, [&](int rank) { return peer_infos[static_cast<std::size_t>(rank)].*option; });
}

void JoinState::complete(core::GroupInfo& info) const {
  info.process_names = names_;
  info.strict = any_asks(info.members, &control::PeerInfo::strict);
  const bool encrypts =
      !info.on_loopback && any_asks(info.members, &control::PeerInfo::encrypts_data);
  info.nccl_key = encrypts ? nccl_key : "";
  for (const int member : info.members) {
    if (!peer(member).has_device) {
      info.why_no_device =
          core::format("rank {} joined without a GPU; set JoinOptions::device", member);
      break;
    }
  }
}

host::Topology JoinState::topology_of(const std::vector<int>& members) const {
  const auto shares_with_first = [&](int rank) {
    return control::may_share(peer(rank), peer(members.front()));
  };
  return {.shares_memory = std::ranges::all_of(members, shares_with_first),
          .reproducible = any_asks(members, &control::PeerInfo::reproducible)};
}

}  // namespace tutti::job
