#include "loop/job.hpp"

#include <algorithm>
#include <utility>

#include "control/sharing.hpp"
#include "core/error_data.hpp"
#include "host/host_backend.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::loop {

using control::Notice;
using core::Cause;
using core::GroupState;
using core::Known;
using Type = Notice::Type;

Job::Job(Services services, control::Placement place)
    : services_(std::move(services)),
      place_(std::move(place)),
      transport_(std::make_shared<host::Transport>(
          *services_.runtime,
          host::Transport::Handlers{
              [this](int peer) { node_->open_data_link(peer); },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::broken, problem});
              },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::down, problem});
              }})),
      recorder_(services_.meters, [this](const Cause& cause) { dump_failure(cause.text); }) {}

void Job::set_roster(const control::Roster& roster) {
  roster_ = roster;
  leased_until_ = latest_lease_.until = {};
  transport_->set_ranks(place_.rank, roster.cards.size());
  std::vector<std::string> names;
  names.reserve(roster.cards.size());
  for (const control::Card& card : roster.cards) names.push_back(card.describe());
  names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
}

void Job::end_set_up() {
  if (--set_ups_ == 0) unclaimed_.clear();
}

bool Job::any_asks(const std::vector<int>& members, bool control::Card::* option) const {
  const std::span cards = roster_.cards;
  return std::ranges::any_of(cards.first(static_cast<std::size_t>(cards.front().size)), option) ||
         std::ranges::any_of(
             members, [&](int rank) { return cards[static_cast<std::size_t>(rank)].*option; });
}

host::Setting Job::setting_for(const std::vector<int>& members) const {
  const auto shares_with_first = [&](int rank) {
    return control::may_share(roster_.cards[static_cast<std::size_t>(rank)],
                              roster_.cards[static_cast<std::size_t>(members.front())]);
  };
  return {.shares_memory = std::ranges::all_of(members, shares_with_first),
          .reproducible = any_asks(members, &control::Card::reproducible)};
}

std::shared_ptr<GroupState> Job::add_group(core::GroupInfo info) {
  os::keep_memory_reserve();
  info.process_names = names_;
  info.strict = any_asks(info.members, &control::Card::strict);
  const bool encrypts = !info.on_loopback && any_asks(info.members, &control::Card::encrypts_data);
  info.nccl_key = encrypts ? nccl_key_ : "";
  for (const int member : info.members) {
    if (!roster_.cards[static_cast<std::size_t>(member)].has_device) {
      info.why_no_device =
          core::text("rank ", member, " joined without a GPU; set JoinOptions::device");
      break;
    }
  }
  auto group = std::make_shared<GroupState>(services_.runtime, std::move(info), *this, recorder_);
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

void Job::close_group(GroupState& group, Closing how) {
  if (!groups_.contains(group.id)) return;
  if (how == Closing::left && group.device != no_gpu && !group.failure()) {
    std::vector<int> open;
    for (int member = 0; member < group.size(); ++member) {
      if (member != group.rank && !group.order().has_left(member))
        open.push_back(group.world_rank(member));
    }
    group.open_on = core::RankSet(open);
    std::erase_if(half_closed_, [](const auto& each) { return each.expired(); });
    half_closed_.push_back(group.weak_from_this());
  }
  how == Closing::replaced ? group.retire() : group.close();
  if (how == Closing::left) motions_.decline(group.id);
  recorder_.note_closed(group);
  groups_.erase(group.id);
  drop_idle_links();
}

// A rank that has the group open frees its communicator once the group fails, too.
void Job::update_half_closed(const Notice& notice) {
  std::erase_if(half_closed_, [&](const auto& each) {
    const std::shared_ptr<GroupState> group = each.lock();
    if (!group) return true;
    const bool is_its_own = notice.group == group->id;
    if (notice.type == Type::exited || (is_its_own && notice.type == Type::group_left)) {
      group->open_on = group->open_on.without(core::RankSet(std::span(&notice.rank, 1)));
    } else if (notice.type <= Type::aborted ? group->open_on.contains(notice.rank)
                                            : is_its_own && notice.type == Type::group_failed) {
      group->open_on = {};
    }
    return group->open_on.empty();
  });
}

// A rank that has said goodbye may have left messages in its link.
void Job::drop_idle_links() {
  for (const auto& [rank, notice] : gone_) {
    const auto needs = [&](const auto& entry) {
      return !entry.second->failure() && entry.second->find_member(notice.rank) >= 0;
    };
    if (rank != place_.rank && transport_->knows(rank) && std::ranges::none_of(groups_, needs))
      transport_->forget(rank);
  }
}

void Job::apply(const Notice& notice, GroupState& group) {
  const int member = group.find_member(notice.rank);
  // What becomes of a rank after its goodbye is nothing to the group.
  if (member < 0 || group.order().has_left(member)) return;
  Cause cause = notice.cause;
  switch (notice.type) {
    case Type::group_left: return group.note_departure(member, notice.farewell);
    case Type::call_refused:
      if (const auto call = control::decode<core::CallId>(notice.body))
        group.note_peer_refusal(*call, std::move(cause));
      return;
    case Type::lost:
      cause = group.blame(notice.by_minority ? group.rank : member, cause.code, cause.text);
      if (member == group.rank && cause.code != Errc::evicted)
        cause.text += ", so it has been evicted";
      if (member == group.rank && !group.failure()) group.is_evicted = true;
      break;
    case Type::exited: cause = group.left(member); break;  // It went before the group was made.
    case Type::aborted:
    case Type::group_failed: break;
    default: return;
  }
  group.fail(std::move(cause), Known::everywhere);
}

std::string Job::name_of(int rank) const {
  return names_ ? (*names_)[static_cast<std::size_t>(rank)] : core::text("rank ", rank);
}

Cause Job::blame_self(Errc code, std::string_view deed) const {
  return {code, core::text(name_of(place_.rank), " ", deed), {place_.rank}};
}

core::Fault Job::eviction() const {
  const auto found = gone_.find(place_.rank);
  if (found == gone_.end()) return {};
  const Cause& cause = found->second.cause;
  return blame_self(
      Errc::evicted,
      core::text(cause.code == Errc::evicted ? "" : "was evicted, since to the others it ",
                 cause.text, "; it can join again as a replacement"));
}

void Job::abort(const Cause& cause) {
  publish({.type = Type::aborted, .rank = place_.rank, .cause = as_peers_see(cause)});
  for (const auto& [id, group] : groups_) {
    group->fail(cause, Known::everywhere);
    core::mark_seen(group->error());
    motions_.decline(id);
  }
}

void Job::say_last_words(const Cause& cause) {
  last_words_.emplace(place_.rank, cause);
  publish({.type = Type::stopping, .rank = place_.rank, .cause = cause});
}

Cause Job::as_peers_see(Cause cause) const {
  const core::Fault words = last_words(place_.rank);
  const bool cut_short =
      cause.code == Errc::cancelled || cause.code == Errc::abandoned || cause.code == Errc::aborted;
  if (!words || !cut_short || cause.culprits != std::vector{place_.rank}) return cause;
  return {Errc::peer_left, words->text + ", and is leaving", {place_.rank}};
}

core::Fault Job::last_words(int rank) const {
  const auto found = last_words_.find(rank);
  return found == last_words_.end() ? core::Fault() : found->second;
}

bool Job::delivered() const {
  std::vector<int> addressees;
  for (const int rank : owed_) {
    if (has_gone(rank)) continue;
    if (!transport_->delivered(rank)) return false;
    if (check_notes_.addressees().contains(rank)) addressees.push_back(rank);
  }
  return addressees.empty() || node_->has_delivered_letters(std::move(addressees));
}

void Job::close(core::Duration patience, const core::Fault& cause) {
  // In this order, so that no peer finds its data link closed while this rank still answers pings.
  if (node_) node_->close(patience, cause);
  if (!std::exchange(closing_, true)) transport_->close();
  inquiries_.clear();
  closed_ = closed_ || !node_;
}

void Job::vanish() {
  if (node_) node_->vanish();
}

void Job::publish(const Notice& notice) {
  use_overlay(
      [notice](control::Overlay& overlay, core::TimePoint now) { overlay.publish(notice, now); });
}

void Job::ping(int rank) {
  use_overlay([rank](control::Overlay& overlay, core::TimePoint now) { overlay.ping(rank, now); });
}

void Job::send(int rank, const Letter& letter) {
  if (node_) node_->send_letter(rank, control::encode(letter));
}

bool Job::use_overlay(std::function<void(control::Overlay&, core::TimePoint)> function) {
  if (node_) node_->use_overlay(std::move(function));
  return node_ != nullptr;
}

bool Job::holds_lease(const GroupState& group, core::TimePoint now) const {
  if (now < leased_until_ || !node_) return true;
  if (now >= latest_lease_.until) return false;
  return std::ranges::none_of(latest_lease_.missing.ranks(), [&](int rank) {
    const int member = group.find_member(rank);
    return member >= 0 && !group.order().has_left(member);
  });
}

std::shared_ptr<core::Fence> Job::fence() {
  return node_ ? node_->fence(services_.control_thread.lock()) : nullptr;
}

void Job::note_chained_groups() {
  use_overlay([](control::Overlay& overlay, core::TimePoint now) {
    overlay.leases.note_chained_groups(now);
  });
}

void Job::tell_failure(const GroupState& group) {
  publish({Type::group_failed, place_.rank, group.id, as_peers_see(*group.failure())});
}

void Job::tell_refusal(const GroupState& group, const core::CallId& call, const Cause& cause) {
  if (group.size() == 1) return;
  publish({.type = Type::call_refused,
           .rank = place_.rank,
           .group = group.id,
           .cause = cause,
           .round = static_cast<std::uint32_t>(2 * call.number) +
                    static_cast<std::uint32_t>(call.memory),
           .body = control::encode(call)});
}

void Job::tell_farewell(const GroupState& group, core::Farewell farewell) {
  owed_.insert(group.members.begin(), group.members.end());
  publish({Type::group_left, place_.rank, group.id, {}, std::move(farewell)});
}

trace::Snapshot Job::snapshot(trace::Recorder::Depth depth) const {
  trace::Snapshot own;
  own.job = {roster_.job};
  own.rank = place_.rank;
  own.process = name_of(place_.rank);
  for (const auto& [rank, notice] : gone_) {
    const char* state = notice.type == Type::lost ? "dead" : "gone";
    if (notice.cause.code == Errc::peer_frozen) state = "frozen";
    if (notice.cause.code == Errc::evicted) state = "evicted";
    own.absent.push_back({rank, state});
  }
  std::vector<const GroupState*> open;
  open.reserve(groups_.size());
  for (const auto& [id, group] : groups_) open.push_back(group.get());
  services_.runtime->update_witness();
  recorder_.take(own, open, depth);
  return own;
}

trace::Draft Job::dump(std::string reason) const {
  trace::Snapshot whole = snapshot(trace::Recorder::Depth::whole);
  whole.reason = std::move(reason);
  return {std::move(whole), recorder_.tape()};
}

// One fault fails many groups, and the first look at it is the most telling.
void Job::dump_failure(const std::string& reason) {
  constexpr core::Duration pause = std::chrono::milliseconds(50);
  if (!services_.dumper->dumps_failures() || core::Clock::now() - dumped_at_ < pause) return;
  services_.dumper->write(dump(reason));
  dumped_at_ = core::Clock::now();  // With many works pending, the look itself outlasts the pause.
}

}  // namespace tutti::loop
