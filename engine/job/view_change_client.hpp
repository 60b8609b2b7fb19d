#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "control/protocol/view_change.hpp"
#include "core/group_state.hpp"

namespace tutti::job {

class Job;

/// A job's side of the agreements that its control thread runs. Needs the runtime's lock.
class ViewChangeClient {
 public:
  explicit ViewChangeClient(Job& job) : job_(job) {}

  /// From `propose` or `await` until `take` or `give_up`, a lifecycle work waits for the outcome.
  void propose(const control::ViewChange& change);
  void await(std::uint64_t instance) { awaited_.insert(instance); }
  void vote(const control::ViewChange& change, const control::Vote& vote);
  /// The decision, once there is one.
  std::optional<control::Decision> take(std::uint64_t instance);
  [[nodiscard]] core::MaybeError refusal(std::uint64_t instance) const;
  void give_up(std::uint64_t instance);
  /// Tells the others to go on without this rank, although `decision` includes it.
  void abandon(const control::Decision& decision);
  void decline(std::uint64_t group);

  /// The processes that could be admitted now.
  [[nodiscard]] std::vector<control::PeerInfo> replacements() const;

  /// A `recovering`, `decided` or `refused`.
  void on_notice(const control::GossipMessage& notice);
  void on_half_window_elapsed(const control::ViewChange& change);
  void on_candidates(const std::vector<control::PeerInfo>& peer_infos);
  /// Tells the world groups, if there is a replacement. A rank that goes can make one of a
  /// candidate.
  void announce_replacements() const;

 private:
  void on_decided(control::Decision decision);

  Job& job_;
  std::set<std::uint64_t> awaited_;
  std::map<std::uint64_t, control::Decision> decisions_;
  std::map<std::uint64_t, core::ErrorInfo> refusals_;
  std::vector<control::PeerInfo> candidates_;
};

}  // namespace tutti::job
