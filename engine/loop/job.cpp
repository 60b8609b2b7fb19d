#include "loop/job.hpp"

#include <algorithm>
#include <utility>

#include "control/sharing.hpp"
#include "host/host_backend.hpp"

namespace tutti::loop {

using control::Notice;
using core::Cause;
using core::GroupState;
using core::Known;
using Type = Notice::Type;

Job::Job(std::shared_ptr<core::Runtime> runtime, std::shared_ptr<core::Reactor> loop,
         const control::Placement& place)
    : runtime_(std::move(runtime)),
      loop_(std::move(loop)),
      place_(place),
      transport_(std::make_shared<host::Transport>(
          *runtime_, place.rank, place.size, [this](int peer) { node_->open_data_link(peer); })) {}

void Job::meet(const std::shared_ptr<core::Reactor>& control, std::shared_ptr<os::Helpers> helpers,
               const control::Card& card) {
  if (place_.size == 1) {
    set_roster({0, {card}});
    connected_ = true;
    return;
  }
  node_ = std::make_shared<control::Node>(control, weak_from_this());
  node_->meet(std::move(helpers), place_, card);
}

void Job::set_roster(const control::Roster& roster) {
  roster_ = roster;
  std::vector<std::string> names;
  names.reserve(roster.cards.size());
  for (const control::Card& card : roster.cards) names.push_back(card.describe());
  names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
}

void Job::end_set_up() {
  if (--set_ups_ == 0) unclaimed_.clear();
}

host::Setting Job::setting_for(const std::vector<int>& members) const {
  const auto shares_with_first = [&](int rank) {
    return control::may_share(roster_.cards[static_cast<std::size_t>(rank)],
                              roster_.cards[static_cast<std::size_t>(members.front())]);
  };
  return {.shares_memory = std::ranges::all_of(members, shares_with_first),
          .reproducible = std::ranges::any_of(roster_.cards, &control::Card::reproducible)};
}

std::shared_ptr<GroupState> Job::add_group(core::GroupInfo info) {
  info.process_names = names_;
  for (const int member : info.members) {
    if (!roster_.cards[static_cast<std::size_t>(member)].has_device) {
      info.why_no_device =
          core::text("rank ", member, " joined without a GPU; set JoinOptions::device");
      break;
    }
  }
  auto group = std::make_shared<GroupState>(runtime_, std::move(info), *this);
  group->set_backend(Memory::host, std::make_shared<host::HostBackend>(
                                       *group, transport_, setting_for(group->members)));
  groups_[group->id] = group;
  for (const Notice& notice : unclaimed_) {
    if (notice.group == group->id) apply(notice, *group);
  }
  for (const auto& [rank, notice] : aborts_) apply(notice, *group);
  for (const auto& [rank, notice] : gone_) apply(notice, *group);
  return group;
}

void Job::close_group(GroupState& group) {
  group.close();
  groups_.erase(group.id);
}

void Job::apply(const Notice& notice, GroupState& group) {
  const int member = group.find_member(notice.rank);
  // What becomes of a rank after its goodbye is nothing to the group.
  if (member < 0 || group.order().has_left(member)) return;
  Cause cause = notice.cause;
  switch (notice.type) {
    case Type::group_left: return group.note_departure(member, notice.farewell);
    case Type::lost: cause = group.blame(member, cause.code, cause.text); break;
    case Type::exited: cause = group.left(member); break;  // It went before the group was made.
    case Type::stopping: return;
    case Type::aborted:
    case Type::group_failed: break;
  }
  group.fail(std::move(cause), Known::everywhere);
}

Cause Job::blame_self(Errc code, std::string_view deed) const {
  const std::string name =
      names_ ? (*names_)[static_cast<std::size_t>(place_.rank)] : core::text("rank ", place_.rank);
  return {code, core::text(name, " ", deed), {place_.rank}};
}

void Job::abort(const Cause& cause) {
  publish({.type = Type::aborted, .rank = place_.rank, .cause = cause});
  for (const auto& [id, group] : groups_) group->fail(cause, Known::everywhere);
}

void Job::say_last_words(const Cause& cause) {
  publish({.type = Type::stopping, .rank = place_.rank, .cause = cause});
}

core::Fault Job::last_words(int rank) const {
  const auto found = last_words_.find(rank);
  return found == last_words_.end() ? core::Fault() : found->second;
}

bool Job::delivered() const {
  return std::ranges::all_of(
      owed_, [&](int rank) { return has_gone(rank) || transport_->delivered(rank); });
}

void Job::close(core::Duration patience, const core::Fault& cause) {
  if (!std::exchange(closing_, true)) transport_->close();
  if (node_) node_->close(patience, cause);
  closed_ = closed_ || !node_;
}

void Job::publish(const Notice& notice) {
  if (node_) node_->publish(notice);
}

void Job::tell_failure(const GroupState& group) {
  publish({Type::group_failed, place_.rank, group.id, *group.failure()});
}

void Job::tell_farewell(const GroupState& group, core::Farewell farewell) {
  owed_.insert(group.members.begin(), group.members.end());
  publish({Type::group_left, place_.rank, group.id, {}, std::move(farewell)});
}

template <class Function>
void Job::update(const Function& function) {
  const core::Lock lock(*runtime_);
  if (!closing_) function();
  runtime_->wake();
}

void Job::on_waiting(const Cause& cause) {
  update([&] { waiting_for_ = cause; });
}

void Job::on_meeting_failed(const Cause& cause) {
  update([&] { meeting_fault_ = cause; });
}

void Job::on_roster(const control::Roster& roster) {
  update([&] { set_roster(roster); });
}

void Job::on_connected() {
  update([&] { connected_ = true; });
}

void Job::on_notice(const Notice& notice) {
  update([&] {
    if (notice.type == Type::group_failed || notice.type == Type::group_left) {
      if (const auto found = groups_.find(notice.group); found != groups_.end()) {
        apply(notice, *found->second);
      } else if (setting_up()) {
        unclaimed_.push_back(notice);
      }
      return;
    }
    if (notice.type == Type::aborted || notice.type == Type::stopping) {
      last_words_.emplace(notice.rank, notice.cause);
    }
    if (notice.type == Type::stopping) return;
    (notice.type == Type::aborted ? aborts_ : gone_).emplace(notice.rank, notice);
    for (const auto& [id, group] : groups_) apply(notice, *group);
  });
}

void Job::on_data_link(int rank, control::DataLink link) {
  update([&] {
    const auto wake = [weak = std::weak_ptr(runtime_)] {
      if (const auto runtime = weak.lock()) {
        const core::Lock lock(*runtime);
        runtime->wake();
      }
    };
    transport_->attach(
        rank, link.memory ? host::make_shm_link(*loop_, std::move(link.socket),
                                                std::move(link.memory), place_.rank < rank, wake)
                          : host::make_tcp_link(*loop_, std::move(link.socket), wake));
    if (!link.why_no_memory.empty() && !std::exchange(warned_of_tcp_, true)) {
      runtime_->log(LogLevel::warning,
                    core::text("rank ", place_.rank, " reaches rank ", rank,
                               " by TCP, which is slower than shared memory: ", link.why_no_memory,
                               "; TUTTI_TRANSPORT=tcp accepts that in silence"));
    }
  });
}

void Job::on_data_link_failed(int rank, const std::string& problem) {
  update([&] { transport_->give_up(rank, problem); });
}

void Job::on_closed() {
  const core::Lock lock(*runtime_);
  closed_ = true;
  runtime_->wake();
}

}  // namespace tutti::loop
