#include "job/join_state.hpp"

#include <algorithm>
#include <map>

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

bool JoinState::is_reproducible(const std::vector<int>& members) const {
  return any_asks(members, &control::PeerInfo::reproducible);
}

// A rank that shares memory with none counts as a machine of its own.
host::Topology JoinState::topology_of(const std::vector<int>& members) const {
  std::map<os::Machine, int> numbers;
  std::vector<int> machine_of;
  machine_of.reserve(members.size());
  for (int count = 0; const int member : members) {
    const control::PeerInfo& info = peer(member);
    const int machine = control::may_share(info, info)
                            ? numbers.try_emplace(info.machine, count).first->second
                            : count;
    if (machine == count) ++count;
    machine_of.push_back(machine);
  }
  return host::Topology(machine_of);
}

}  // namespace tutti::job
