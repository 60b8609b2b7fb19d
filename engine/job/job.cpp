#include "job/job.hpp"

#include <algorithm>
#include <utility>

#include "control/shm_policy.hpp"
#include "core/util/error_data.hpp"
#include "host/host_backend.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::job {

using control::GossipMessage;
using core::ErrorInfo;
using core::GroupState;
using core::NotifyPeers;
using Type = GossipMessage::Type;

Job::Job(Services services, control::LaunchConfig place)
    : services_(std::move(services)),
      place_(std::move(place)),
      transport_(std::make_shared<host::Transport>(
          *services_.runtime,
          host::Transport::Handlers{
              [this](int peer) { control_plane_->open_data_link(peer); },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::broken, problem});
              },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::down, problem});
              }})),
      recorder_(services_.metrics_registry,
                [this](const ErrorInfo& cause) { dump_failure(cause.text); }) {}

void Job::set_peer_table(const control::PeerTable& peer_table) {
  peer_table_ = peer_table;
  leased_until_ = latest_lease_.until = {};
  transport_->set_ranks(place_.rank, peer_table.peers.size());
  std::vector<std::string> names;
  names.reserve(peer_table.peers.size());
  for (const control::PeerInfo& peer_info : peer_table.peers) names.push_back(peer_info.describe());
  names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
}

void Job::end_set_up() {
  if (--set_ups_ == 0) unclaimed_.clear();
}

bool Job::any_asks(const std::vector<int>& members, bool control::PeerInfo::* option) const {
  const std::span peer_infos = peer_table_.peers;
  return std::ranges::any_of(peer_infos.first(static_cast<std::size_t>(peer_infos.front().size)),
                             option) ||
         std::ranges::any_of(
             members, [&](int rank) { return peer_infos[static_cast<std::size_t>(rank)].*option; });
}

host::Topology Job::topology_of(const std::vector<int>& members) const {
  const auto shares_with_first = [&](int rank) {
    return control::may_share(peer_table_.peers[static_cast<std::size_t>(rank)],
                              peer_table_.peers[static_cast<std::size_t>(members.front())]);
  };
  return {.shares_memory = std::ranges::all_of(members, shares_with_first),
          .reproducible = any_asks(members, &control::PeerInfo::reproducible)};
}

std::shared_ptr<GroupState> Job::add_group(core::GroupInfo info) {
  os::keep_memory_reserve();
  info.process_names = names_;
  info.strict = any_asks(info.members, &control::PeerInfo::strict);
  const bool encrypts =
      !info.on_loopback && any_asks(info.members, &control::PeerInfo::encrypts_data);
  info.nccl_key = encrypts ? nccl_key_ : "";
  for (const int member : info.members) {
    if (!peer_table_.peers[static_cast<std::size_t>(member)].has_device) {
      info.why_no_device =
          core::text("rank ", member, " joined without a GPU; set JoinOptions::device");
      break;
    }
  }
  auto group = std::make_shared<GroupState>(services_.runtime, std::move(info), *this, recorder_);
  group->set_backend(Memory::host, std::make_shared<host::HostBackend>(
                                       *group, transport_, topology_of(group->members)));
  groups_[group->id] = group;
  for (const GossipMessage& notice : unclaimed_) {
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
  if (how == Closing::left) view_changes_.decline(group.id);
  recorder_.note_closed(group);
  groups_.erase(group.id);
  drop_idle_links();
}

// A rank that has the group open frees its communicator once the group fails, too.
void Job::update_half_closed(const GossipMessage& notice) {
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

void Job::apply(const GossipMessage& notice, GroupState& group) {
  const int member = group.find_member(notice.rank);
  // What becomes of a rank after its goodbye is nothing to the group.
  if (member < 0 || group.order().has_left(member)) return;
  ErrorInfo cause = notice.cause;
  switch (notice.type) {
    case Type::group_left: return group.note_departure(member, notice.final_counters);
    case Type::call_refused:
      if (const auto call = control::decode<core::CallId>(notice.body))
        group.note_peer_refusal(*call, std::move(cause));
      return;
    case Type::lost:
      cause = group.error_by_rank(notice.by_minority ? group.rank : member, cause.code, cause.text);
      if (member == group.rank && cause.code != Errc::evicted)
        cause.text += ", so it has been evicted";
      if (member == group.rank && !group.failure()) group.is_evicted = true;
      break;
    case Type::exited: cause = group.left(member); break;  // It went before the group was made.
    case Type::aborted:
    case Type::group_failed: break;
    default: return;
  }
  group.fail(std::move(cause), NotifyPeers::everywhere);
}

std::string Job::name_of(int rank) const {
  return names_ ? (*names_)[static_cast<std::size_t>(rank)] : core::text("rank ", rank);
}

ErrorInfo Job::error_by_self(Errc code, std::string_view description) const {
  return {code, core::text(name_of(place_.rank), " ", description), {place_.rank}};
}

core::MaybeError Job::eviction() const {
  const auto found = gone_.find(place_.rank);
  if (found == gone_.end()) return {};
  const ErrorInfo& cause = found->second.cause;
  return error_by_self(
      Errc::evicted,
      core::text(cause.code == Errc::evicted ? "" : "was evicted, since to the others it ",
                 cause.text, "; it can join again as a replacement"));
}

void Job::abort(const ErrorInfo& cause) {
  publish({.type = Type::aborted, .rank = place_.rank, .cause = as_peers_see(cause)});
  for (const auto& [id, group] : groups_) {
    group->fail(cause, NotifyPeers::everywhere);
    core::mark_seen(group->error());
    view_changes_.decline(id);
  }
}

void Job::announce_exit(const ErrorInfo& cause) {
  exit_reasons_.emplace(place_.rank, cause);
  publish({.type = Type::stopping, .rank = place_.rank, .cause = cause});
}

ErrorInfo Job::as_peers_see(ErrorInfo cause) const {
  const core::MaybeError words = exit_reason(place_.rank);
  const bool cut_short =
      cause.code == Errc::cancelled || cause.code == Errc::abandoned || cause.code == Errc::aborted;
  if (!words || !cut_short || cause.culprits != std::vector{place_.rank}) return cause;
  return {Errc::peer_left, words->text + ", and is leaving", {place_.rank}};
}

core::MaybeError Job::exit_reason(int rank) const {
  const auto found = exit_reasons_.find(rank);
  return found == exit_reasons_.end() ? core::MaybeError() : found->second;
}

bool Job::delivered() const {
  std::vector<int> addressees;
  for (const int rank : unflushed_peers_) {
    if (has_gone(rank)) continue;
    if (!transport_->delivered(rank)) return false;
    if (signature_exchange_.addressees().contains(rank)) addressees.push_back(rank);
  }
  return addressees.empty() || control_plane_->has_delivered_messages(std::move(addressees));
}

void Job::close(core::Duration timeout, const core::MaybeError& cause) {
  // In this order, so that no peer finds its data link closed while this rank still answers pings.
  if (control_plane_) control_plane_->close(timeout, cause);
  if (!std::exchange(closing_, true)) transport_->close();
  timeout_diagnoser_.clear();
  closed_ = closed_ || !control_plane_;
}

void Job::simulate_crash() {
  if (control_plane_) control_plane_->simulate_crash();
}

void Job::publish(const GossipMessage& notice) {
  use_protocol([notice](control::ControlProtocol& protocol, core::TimePoint now) {
    protocol.publish(notice, now);
  });
}

void Job::ping(int rank) {
  use_protocol([rank](control::ControlProtocol& protocol, core::TimePoint now) {
    protocol.ping(rank, now);
  });
}

void Job::send(int rank, const PeerMessage& message) {
  if (control_plane_) control_plane_->send_to_peer(rank, control::encode(message));
}

bool Job::use_protocol(std::function<void(control::ControlProtocol&, core::TimePoint)> function) {
  if (control_plane_) control_plane_->use_protocol(std::move(function));
  return control_plane_ != nullptr;
}

bool Job::holds_lease(const GroupState& group, core::TimePoint now) const {
  if (now < leased_until_ || !control_plane_) return true;
  if (now >= latest_lease_.until) return false;
  return std::ranges::none_of(latest_lease_.missing.ranks(), [&](int rank) {
    const int member = group.find_member(rank);
    return member >= 0 && !group.order().has_left(member);
  });
}

std::shared_ptr<core::Fence> Job::fence() {
  return control_plane_ ? control_plane_->fence(services_.control_thread.lock()) : nullptr;
}

void Job::note_chained_groups() {
  use_protocol([](control::ControlProtocol& protocol, core::TimePoint now) {
    protocol.leases.note_chained_groups(now);
  });
}

void Job::tell_failure(const GroupState& group) {
  publish({Type::group_failed, place_.rank, group.id, as_peers_see(*group.failure())});
}

void Job::tell_refusal(const GroupState& group, const core::CallId& call, const ErrorInfo& cause) {
  if (group.size() == 1) return;
  publish({.type = Type::call_refused,
           .rank = place_.rank,
           .group = group.id,
           .cause = cause,
           .round = static_cast<std::uint32_t>(2 * call.number) +
                    static_cast<std::uint32_t>(call.memory),
           .body = control::encode(call)});
}

void Job::tell_final_counters(const GroupState& group, core::FinalCounters final_counters) {
  unflushed_peers_.insert(group.members.begin(), group.members.end());
  publish({Type::group_left, place_.rank, group.id, {}, std::move(final_counters)});
}

trace::Snapshot Job::snapshot(trace::Recorder::Depth depth) const {
  trace::Snapshot own;
  own.job = {peer_table_.job};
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
  services_.runtime->flush_record();
  recorder_.take(own, open, depth);
  return own;
}

trace::PendingDump Job::dump(std::string reason) const {
  trace::Snapshot whole = snapshot(trace::Recorder::Depth::whole);
  whole.reason = std::move(reason);
  return {std::move(whole), recorder_.ring()};
}

// One fault fails many groups, and the first look at it is the most telling.
void Job::dump_failure(const std::string& reason) {
  constexpr core::Duration pause = std::chrono::milliseconds(50);
  if (!services_.dump_writer->dumps_failures() || core::Clock::now() - dumped_at_ < pause) return;
  services_.dump_writer->write(dump(reason));
  dumped_at_ = core::Clock::now();  // With many works pending, the look itself outlasts the pause.
}

}  // namespace tutti::job
