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

/// What a rank tells all others when they meet.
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
  std::uint64_t incarnation = 0;  ///< Drawn afresh for each join.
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
    return core::text("rank ", rank, " (host ", host, ", pid ", pid, ")");
  }
};

struct PeerTable {
  std::uint64_t job = 0;  ///< Drawn afresh for each meeting, so that jobs never mix.
  std::vector<PeerInfo> peers{};
};

struct StoreMessage {
  enum class Type : std::uint8_t {
    register_rank,  ///< To the store, with the rank's PeerInfo as the only one in `peer_table`.
    withdraw,       ///< Either way: the sender leaves the meeting, which may go on without it.
    fail,           ///< Either way: the meeting has failed with `cause`.
    waiting,        ///< From the store, with the absent, and in `cause.text`, what else it knows.
    complete,       ///< From the store or a rank, with `peer_table`.
    candidates,  ///< From the store to a job's ranks, with the PeerInfos that wait in `peer_table`.
    admit,       ///< From a rank and on to the replacements, with `peer_table` and `history`.
    look_up,     ///< To the store, which answers `complete` with the sender's job or its latest.
    redirect,  ///< From the store: all have come, and the one rank in `peer_table` has the rest of
               ///< it.
    relocate,  ///< From the store: come again by `address`, which other machines can reach.
    close,     ///< From a launcher: no meeting can be complete any more, for `cause`.
    rival,  ///< To the store, with the PeerInfo of a rank 0 that was to host one at this address.
    probe,  ///< To a rank whose place another process claims, and back if it is still in its job.
  };

  Type type{};
  PeerTable peer_table{};
  core::ErrorInfo cause{};
  core::RankSet absent{};  ///< The first few runs of them.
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
