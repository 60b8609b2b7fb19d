#include "control/shm_policy.hpp"

#include <algorithm>
#include <bit>

namespace tutti::control {

bool may_share(const PeerInfo& a, const PeerInfo& b) {
  return a.transport != HostTransport::tcp && b.transport != HostTransport::tcp &&
         a.has_local_path_to(b);
}

std::size_t shared_bytes(std::size_t ranks, std::size_t memory_limit) {
  constexpr std::size_t budget_per_rank = std::size_t{8} << 20U;
  constexpr std::size_t min_for_speed = std::size_t{512} << 10U;
  const std::size_t peers = std::max<std::size_t>(ranks, 2) - 1;
  const std::size_t pairs = peers * (peers + 1) / 2;
  const std::size_t wanted = std::clamp(budget_per_rank / peers, min_for_speed, max_shared_bytes);
  // Going past a container's limit ends in the OOM killer, not in an error, so stay far below it.
  return std::bit_floor(std::min(wanted, memory_limit / 8 / pairs));
}

core::MaybeError check_transports(std::span<const PeerInfo> peers) {
  const auto strict = std::ranges::find(peers, HostTransport::shm, &PeerInfo::transport);
  if (strict == peers.end()) return {};
  for (const PeerInfo& other : peers) {
    if (&other == &*strict || may_share(*strict, other)) continue;
    const char* why = "is on another machine or in another network namespace";
    if (other.local_name == 0 || strict->local_name == 0) why = "and it cannot open Unix sockets";
    if (other.transport == HostTransport::tcp) why = "has the transport tcp";
    return core::invalid(
        "{} has the transport shm, but {} {}; set TUTTI_TRANSPORT or JoinOptions::transport to "
        "auto",
        strict->describe(), other.describe(), why);
  }
  return {};
}

bool is_oversubscribed(std::span<const PeerInfo> peers, const PeerInfo& self,
                       std::span<const int> cpus) {
  const auto neighbours = std::ranges::count_if(peers, [&](const PeerInfo& peer_info) {
    return peer_info.machine.kernel == self.machine.kernel &&
           std::ranges::binary_search(cpus, peer_info.first_cpu);
  });
  return neighbours > std::ssize(cpus);
}

bool is_over_quota(std::span<const PeerInfo> peers, const PeerInfo& self, double quota) {
  const auto ranks = std::ranges::count(peers, self.machine, &PeerInfo::machine);
  return static_cast<double>(ranks) > quota;
}

}  // namespace tutti::control
