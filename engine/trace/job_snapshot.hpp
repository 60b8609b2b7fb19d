#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/util/time.hpp"
#include "trace/snapshot.hpp"

namespace tutti::trace {

/// What is known of a job's ranks, by world rank.
struct JobSnapshot {
  /// Also records the ranks that `snapshot` lists as absent.
  void add(Snapshot snapshot);
  [[nodiscard]] bool covers(int rank) const {
    return snapshots.contains(rank) || absent.contains(rank);
  }
  /// "rank 2 (host b, pid 811)", as far as that is known.
  [[nodiscard]] std::string name(int rank) const;

  std::map<int, Snapshot> snapshots;
  /// The state of each rank that has no snapshot: a value of MissingRank::state, or "silent",
  /// "unanswered" (it is running but did not reply) or "unrecorded".
  std::map<int, std::string> absent;
  std::vector<std::string> names;
  /// All snapshots were taken within this interval. Waits shorter than this may not have
  /// overlapped, so they do not prove a cycle.
  core::Duration spread{};
};

/// A rank that keeps a work from finishing.
struct Blocker {
  enum class Why : std::uint8_t {
    never_issued,
    unmatched,  ///< It has not posted the matching send or recv.
    absent,
    queued,       ///< It has issued the work, but behind another group's on the GPU.
    not_running,  ///< It has issued the work, but its loop does not advance it.
  };

  int rank = 0;
  Why why{};
};

struct WaitEdges {
  std::vector<Blocker> blockers;
  std::vector<int> unknown;  ///< Ranks that should be asked.
  bool partial = false;      ///< The group is too large to ask all its ranks.
  int differing = -1;        ///< A rank that has made a different call with the same number.
  std::string other_signature;
};

/// Up to this size, all ranks of a group are asked.
inline constexpr int max_ranks_asked = 64;

/// Who holds up `work`, which is one of `owner`'s entries.
WaitEdges find_wait_edges(const JobSnapshot& job_snapshot, const Snapshot& owner,
                          const Entry& work);

}  // namespace tutti::trace
