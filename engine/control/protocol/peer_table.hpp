#pragma once

// What ranks and the store say to each other.

#include <cstdint>
#include <string>
#include <vector>

#include "control/protocol/gossip_message.hpp"
#include "core/util/rank_set.hpp"
#include "os/machine.hpp"
#include "os/net/socket.hpp"
#include "tutti/options.hpp"

namespace tutti::control {

inline constexpr int max_world_size = 1 << 16;

/// What a rank tells all others in the rendezvous.
struct PeerInfo {
  std::int32_t rank = 0;
  std::int32_t launch_rank = 0;  ///< The rank that it joined with. A replacement then gets another.
  std::int32_t size = 1;
  os::Endpoint endpoint{};  ///< Where it accepts control and data links.
  std::string host{};
  std::int32_t pid = 0;
  bool has_device = false;
  std::int64_t liveness_ns = 0;

  HostTransport transport = HostTransport::automatic;
  bool reproducible = false;
  bool strict = false;
  bool encrypts_data = true;
  os::Machine machine{};
  std::uint64_t local_name = 0;  ///< Of its Unix socket, for shared-memory links; 0 if it has none.
  std::int32_t first_cpu = 0;
  std::uint64_t incarnation = 0;  ///< Random, and new for each join.
  std::uint64_t launch = 0;       ///< From the launcher's id for the job; 0 if it gives none.

  /// Capped, so that a multiple of it does not overflow.
  [[nodiscard]] constexpr core::Duration liveness() const {
    return std::min<core::Duration>(core::Duration(liveness_ns), std::chrono::years(1));
  }
  [[nodiscard]] bool is_same_join(const PeerInfo& other) const {
    return incarnation == other.incarnation;
  }
  [[nodiscard]] bool is_on_machine_of(const PeerInfo& other) const {
    return machine == other.machine;
  }
  [[nodiscard]] bool has_local_path_to(const PeerInfo& other) const {
    return local_name != 0 && other.local_name != 0 && is_on_machine_of(other);
  }
  [[nodiscard]] std::string describe() const {
    return core::format("rank {} (host {}, pid {})", rank, host, pid);
  }
};

struct PeerTable {
  std::uint64_t job = 0;  ///< Random, and new for each rendezvous, so that jobs never mix.
  std::vector<PeerInfo> peers{};
};

struct StoreMessage {
  enum class Type : std::uint8_t {
    register_rank,  ///< To the store: `peer_table` holds only the sender's PeerInfo.
    withdraw,       ///< Either way: the sender leaves, and the rendezvous may go on.
    fail,           ///< Either way: the rendezvous has failed with `cause`.
    waiting,        ///< From the store, with `absent`, and any hints in `cause.text`.
    complete,       ///< From the store or a rank, with `peer_table`.
    candidates,     ///< From the store to a job's ranks: `peer_table` lists who is waiting.
    admit,          ///< From a rank and on to the replacements, with `peer_table` and `history`.
    look_up,        ///< To the store. It answers `complete` with the sender's or latest job.
    redirect,       ///< From the store: fetch the table from the one rank in `peer_table`.
    relocate,       ///< From the store: reconnect at `address`, which other machines reach.
    close,          ///< From a launcher: fail this rendezvous and all later ones with `cause`.
    rival,          ///< To the store, from a rank 0 that was to host one at this address.
    probe,          ///< To a rank that another process claims to replace. Echoed if alive.
  };

  Type type{};
  PeerTable peer_table{};
  core::ErrorInfo cause{};
  core::RankSet absent{};  ///< Only the first few ranges.
  std::int32_t absent_count = 0;
  os::Endpoint address{};
  std::vector<GossipMessage> history{};  ///< Who has gone, and last, the decision that admits.
};

void fields(auto& wire, PeerInfo& m) {
  wire(m.rank, m.launch_rank, m.size, m.endpoint, m.host, m.pid, m.has_device, m.liveness_ns,
       m.transport, m.reproducible, m.strict, m.encrypts_data, m.machine, m.local_name, m.first_cpu,
       m.incarnation, m.launch);
}
void fields(auto& wire, StoreMessage& m) {
  wire(m.type, m.peer_table.job, m.peer_table.peers, m.cause, m.absent, m.absent_count, m.address,
       m.history);
}
bool is_valid(const PeerInfo& peer_info);
bool is_valid(const StoreMessage& message);

}  // namespace tutti::control
