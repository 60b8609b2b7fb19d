#include "job/group_registry.hpp"

#include <utility>

namespace tutti::job {

namespace {

using control::GossipMessage;
using core::GroupState;
using Type = GossipMessage::Type;

void apply(const GossipMessage& notice, GroupState& group) {
  const int member = group.find_member(notice.rank);
  // Once a rank has left the group, what happens to it does not affect the group.
  if (member < 0 || group.sequencer().has_left(member)) return;
  core::ErrorInfo cause = notice.cause;
  switch (notice.type) {
    case Type::group_left:
      group.unused_on.insert(member);
      return group.note_departure(member, notice.final_counters);
    case Type::group_unused: return void(group.unused_on.insert(member));
    case Type::call_refused:
      if (const auto call = control::decode<core::CallId>(notice.body))
        group.note_peer_refusal(*call, std::move(cause));
      return;
    case Type::lost:
      // If this rank is in a minority that is cut off, it is at fault, and not those it cannot
      // reach.
      cause = group.error_by_rank(notice.by_minority ? group.rank : member, cause.code, cause.text);
      if (member == group.rank && cause.code != Errc::evicted)
        cause.text += ", so it has been evicted";
      if (member == group.rank && !group.failure()) group.is_evicted = true;
      break;
    // A rank leaves its groups before it exits, so this one never had this group.
    case Type::exited: cause = group.left(member); break;
    case Type::aborted:
    case Type::group_failed: break;
    default: return;
  }
  group.fail(std::move(cause), core::NotifyPeers::no);
}

}  // namespace

void GroupRegistry::end_set_up() {
  if (--set_ups_ == 0) unclaimed_.clear();
}

void GroupRegistry::add(const std::shared_ptr<GroupState>& group) {
  groups_[group->id] = group;
  for (const GossipMessage& notice : unclaimed_) {
    if (notice.group == group->id) apply(notice, *group);
  }
  for (const auto& [rank, notice] : aborts_) apply(notice, *group);
  for (const auto& [rank, notice] : gone_) apply(notice, *group);
}

void GroupRegistry::watch_other_ranks_close(GroupState& group) {
  std::vector<int> open;
  for (int member = 0; member < group.size(); ++member) {
    if (member != group.rank && !group.sequencer().has_left(member))
      open.push_back(group.world_rank(member));
  }
  group.open_on = core::RankSet(open);
  std::erase_if(half_closed_, [](const auto& each) { return each.expired(); });
  half_closed_.push_back(group.weak_from_this());
}

void GroupRegistry::on_rank_gone(const GossipMessage& notice) {
  gone_.emplace(notice.rank, notice);
  apply_to_all(notice);
}

void GroupRegistry::on_rank_aborted(const GossipMessage& notice) {
  aborts_.emplace(notice.rank, notice);
  apply_to_all(notice);
}

void GroupRegistry::on_group_notice(const GossipMessage& notice) {
  update_half_closed(notice);
  if (GroupState* const group = find(notice.group)) {
    apply(notice, *group);
  } else if (setting_up()) {
    unclaimed_.push_back(notice);
  }
}

void GroupRegistry::apply_to_all(const GossipMessage& notice) {
  update_half_closed(notice);
  for (const auto& [id, group] : groups_) apply(notice, *group);
}

// A shutdown waits for `open_on` to empty, since NCCL frees a communicator only once the other
// ranks have ended theirs. Each ends its own when it leaves, and all do once the group fails.
void GroupRegistry::update_half_closed(const GossipMessage& notice) {
  const Type type = notice.type;
  std::erase_if(half_closed_, [&](const auto& each) {
    const std::shared_ptr<GroupState> group = each.lock();
    if (!group) return true;
    const bool is_its_own = notice.group == group->id;
    const bool fails_it = type == Type::lost || type == Type::aborted
                              ? group->open_on.contains(notice.rank)
                              : is_its_own && type == Type::group_failed;
    if (type == Type::exited || (is_its_own && type == Type::group_left))
      group->open_on = group->open_on.without(core::RankSet(std::span(&notice.rank, 1)));
    if (fails_it) group->open_on = {};
    return group->open_on.empty();
  });
}

}  // namespace tutti::job
