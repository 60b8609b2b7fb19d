#pragma once

// The messages by which ranks agree on a group's successor.

#include <cstdint>
#include <vector>

#include "control/protocol/peer_table.hpp"
#include "core/sequencer.hpp"
#include "core/util/hash.hpp"
#include "core/util/rank_set.hpp"

namespace tutti::control {

/// A group has up to two Paxos instances. `commit` decides whether a group that a recovery has made
/// is usable. `propose` later decides its successor.
enum class ViewChangeKind : std::uint8_t { commit, propose };

constexpr std::uint64_t instance_of(std::uint64_t group, ViewChangeKind kind) noexcept {
  // Group ids come from this, and from a split's mix of its parent, number and color.
  constexpr int not_a_color = -2;
  return core::mix(group, kind, not_a_color);
}

struct ViewChange {
  std::uint64_t group = 0;
  ViewChangeKind kind{};
  std::uint32_t generation = 0;
  core::RankSet members{};
  bool whole_job = false;  ///< Those who are evicted from the group are evicted from the job.
  std::int64_t window_ns = 0;
  core::Counts issued{};  ///< The proposing rank's counts.

  [[nodiscard]] std::uint64_t instance() const noexcept { return instance_of(group, kind); }
};

/// Goes after the name of a rank that has not voted.
inline std::string eviction_reason(const ViewChange& change) {
  return core::format("was evicted: it did not call recover within {}",
                      core::Duration(change.window_ns));
}

struct Vote {
  bool ready = false;        ///< For a commit: this rank has set the group up.
  bool link_failed = false;  ///< For a commit: a data link has failed meanwhile.
  bool needs_majority = false;
  std::int32_t min_ranks = 0;
  std::vector<PeerInfo> newcomers{};
};

struct Decision {
  ViewChange change{};
  bool confirmed = false;    ///< The group is committed; the fields below do not apply.
  bool link_failed = false;  ///< In any vote.
  std::uint64_t next_group = 0;
  core::RankSet survivors{};
  core::RankSet evicted{};
  std::vector<PeerInfo> newcomers{};  ///< With their new world ranks, in order.

  [[nodiscard]] core::RankSet next_members() const {
    core::RankSet all = survivors;
    for (const PeerInfo& peer_info : newcomers) all.insert(peer_info.rank);
    return all;
  }
};

void fields(auto& wire, ViewChange& m) {
  wire(m.group, m.kind, m.generation, m.members, m.whole_job, m.window_ns, m.issued);
}
void fields(auto& wire, Vote& m) {
  wire(m.ready, m.link_failed, m.needs_majority, m.min_ranks, m.newcomers);
}
void fields(auto& wire, Decision& m) {
  wire(m.change, m.confirmed, m.link_failed, m.next_group, m.survivors, m.evicted, m.newcomers);
}
bool is_valid(const ViewChange& change);
bool is_valid(const Decision& decision);

/// Nothing, for a notice of another type.
inline std::optional<Decision> decision_in(const GossipMessage& notice) {
  return notice.type == GossipMessage::Type::decided ? decode<Decision>(notice.body) : std::nullopt;
}

}  // namespace tutti::control
