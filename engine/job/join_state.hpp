#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/launch/launch_config.hpp"
#include "control/protocol/peer_table.hpp"
#include "core/group_state.hpp"
#include "host/algorithms/topology.hpp"

namespace tutti::job {

/// How far the rendezvous has come, and what it has told this rank about the others. Needs the
/// runtime's lock.
class JoinState {
 public:
  explicit JoinState(control::LaunchConfig launch_config) : config(std::move(launch_config)) {}

  /// Empty until the rendezvous is complete. It grows when replacements are admitted.
  [[nodiscard]] const control::PeerTable& peer_table() const noexcept { return peer_table_; }
  [[nodiscard]] bool has_peer_table() const noexcept { return names_ != nullptr; }
  void set_peer_table(const control::PeerTable& peer_table);
  [[nodiscard]] const control::PeerInfo& peer(int rank) const {
    return peer_table_.peers[static_cast<std::size_t>(rank)];
  }
  /// "rank 2 (host b, pid 811)".
  [[nodiscard]] std::string name_of(int rank) const;

  /// Fills in the parts of a new group's `info` that follow from how its members joined.
  void complete(core::GroupInfo& info) const;
  [[nodiscard]] bool is_reproducible(const std::vector<int>& members) const;
  [[nodiscard]] host::Topology topology_of(const std::vector<int>& members) const;

  /// Once there is a peer table, `rank` is the one that the job has given this process.
  control::LaunchConfig config;
  /// The error to report if the rendezvous times out now.
  core::ErrorInfo waiting_for{Errc::timed_out, "the meeting has not begun"};
  core::MaybeError error;  ///< Why the rendezvous has failed.
  bool connected = false;  ///< The control links are open.
  /// The agreement that has let this rank in as a replacement, or 0.
  std::uint64_t admitted_by = 0;
  std::string nccl_key;

 private:
  /// Whether one of the job's first ranks, or one of the members, has set this option.
  [[nodiscard]] bool any_asks(const std::vector<int>& members,
                              bool control::PeerInfo::* option) const;

  control::PeerTable peer_table_;
  std::shared_ptr<const std::vector<std::string>> names_;
};

}  // namespace tutti::job
