#pragma once

#include <map>
#include <memory>
#include <vector>

#include "control/protocol/gossip_message.hpp"
#include "core/group_state.hpp"

namespace tutti::job {

/// A job's open groups. It applies the notices about ranks and groups to them, also to a group that
/// is made after the notice came. Needs the runtime's lock.
class GroupRegistry {
 public:
  using Groups = std::map<std::uint64_t, std::shared_ptr<core::GroupState>>;
  using Notices = std::map<int, control::GossipMessage>;

  /// Between these two, notices for groups that do not exist here yet are kept for them.
  void begin_set_up() noexcept { ++set_ups_; }
  void end_set_up();
  [[nodiscard]] bool setting_up() const noexcept { return set_ups_ != 0; }

  void add(const std::shared_ptr<core::GroupState>& group);
  void remove(const core::GroupState& group) { groups_.erase(group.id); }
  /// For a healthy GPU group that this rank is closing: keeps its `open_on` up to date from now on.
  void watch_other_ranks_close(core::GroupState& group);

  /// The rank has been lost, or has left the job.
  void on_rank_gone(const control::GossipMessage& notice);
  void on_rank_aborted(const control::GossipMessage& notice);
  /// Takes a notice about one group.
  void on_group_notice(const control::GossipMessage& notice);

  [[nodiscard]] const Groups& groups() const noexcept { return groups_; }
  /// Null if it is not open here.
  [[nodiscard]] core::GroupState* find(std::uint64_t id) const {
    const auto found = groups_.find(id);
    return found == groups_.end() ? nullptr : found->second.get();
  }
  /// The ranks that are gone, each with the notice that said so.
  [[nodiscard]] const Notices& gone() const noexcept { return gone_; }

 private:
  void apply_to_all(const control::GossipMessage& notice);
  void update_half_closed(const control::GossipMessage& notice);

  Groups groups_;
  int set_ups_ = 0;
  std::vector<control::GossipMessage> unclaimed_;
  Notices gone_;
  Notices aborts_;
  /// Closed groups whose communicators may be waiting for other ranks to close theirs.
  std::vector<std::weak_ptr<core::GroupState>> half_closed_;
};

}  // namespace tutti::job
