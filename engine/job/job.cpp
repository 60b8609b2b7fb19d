#include "job/job.hpp"

#include <algorithm>
#include <utility>

#include "core/util/error_data.hpp"
#include "host/host_backend.hpp"
#include "os/memory_reserve.hpp"

namespace tutti::job {

using control::GossipMessage;
using core::ErrorInfo;
using core::GroupState;
using core::NotifyPeers;
using Type = GossipMessage::Type;

Job::Job(Services services, control::LaunchConfig config)
    : services_(std::move(services)),
      join_state_(std::move(config)),
      transport_(std::make_shared<host::Transport>(
          *services_.runtime,
          host::Transport::Handlers{
              [this](int peer) { control_plane_->open_data_link(peer); },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::broken, problem});
              },
              [this](int peer, const std::string& problem) {
                link_failures_.report(peer, {control::LinkProblem::Kind::down, problem});
              },
              [this] { return open_doorbell(); }})),
      tracer_(*this, services_.metrics_registry) {}

core::Reactor::Callback Job::waker() const {
  return [weak = std::weak_ptr(services_.runtime)] {
    if (const auto runtime = weak.lock()) {
      const core::Lock lock(*runtime);
      runtime->wake();
    }
  };
}

std::unique_ptr<host::Doorbell> Job::open_doorbell() const {
  os::UniqueFd socket = os::open_doorbell();
  if (!socket) return nullptr;
  return std::make_unique<host::Doorbell>(*services_.loop, std::move(socket), waker());
}

void Job::rendezvous(const std::shared_ptr<core::Reactor>& control,
                     const std::shared_ptr<core::Reactor>& events,
                     std::shared_ptr<os::BlockingPool> blocking_pool,
                     const control::PeerInfo& own_info) {
  if (config().size == 1) {
    set_peer_table({own_info.incarnation, {own_info}});
    join_state_.connected = true;
    return;
  }
  timeout_diagnoser_.attach(events_.make_timer(*events, [this] { timeout_diagnoser_.advance(); }));
  link_failures_.attach(events_.make_timer(*events, [this] { link_failures_.ping_peers(); }));
  recovery_waits_.attach(events_.make_timer(*events, [this] { recovery_waits_.check(); }));
  control_plane_ = std::make_shared<control::ControlPlane>(
      control, events, std::shared_ptr<JobEvents>(shared_from_this(), &events_));
  control_plane_->rendezvous(std::move(blocking_pool), config(), own_info);
}

void Job::set_peer_table(const control::PeerTable& peer_table) {
  join_state_.set_peer_table(peer_table);
  leased_until_ = latest_lease_.until = {};
  transport_->set_ranks(rank(), peer_table.peers.size());
}

std::shared_ptr<GroupState> Job::add_group(core::GroupInfo info) {
  os::keep_memory_reserve();
  join_state_.complete(info);
  auto group =
      std::make_shared<GroupState>(services_.runtime, std::move(info), *this, tracer_.recorder());
  group->set_backend(Memory::host, std::make_shared<host::HostBackend>(
                                       *group, transport_, join_state_.topology_of(group->members),
                                       join_state_.is_reproducible(group->members)));
  registry_.add(group);
  return group;
}

void Job::close_group(GroupState& group, Closing how) {
  if (find_group(group.id) == nullptr) return;
  if (how == Closing::left && group.device != no_gpu && !group.failure()) {
    registry_.watch_other_ranks_close(group);
  }
  how == Closing::replaced ? group.retire() : group.close();
  if (how == Closing::left) view_changes_.decline(group.id);
  tracer_.recorder().note_closed(group);
  registry_.remove(group);
  drop_idle_links();
}

void Job::note_unused(GroupState& group) {
  group.unused_on.insert(group.rank);
  close_if_unused(group);
  if (group.phase() != GroupState::Phase::closed) publish({Type::group_unused, rank(), group.id});
}

void Job::close_if_unused(GroupState& group) {
  if (group.phase() != GroupState::Phase::open || !group.unused_on.contains(group.rank)) return;
  const std::shared_ptr<GroupState> keep = group.shared_from_this();
  if (group.failure() || group.unused_on.size() == group.members.size()) close_group(group);
}

void Job::close_unused_groups(const GossipMessage& notice) {
  if (notice.is_departure() || notice.type == Type::aborted) {
    for (const auto& [id, group] : Groups(groups())) close_if_unused(*group);
  } else if (GroupState* const group = find_group(notice.group)) {
    close_if_unused(*group);
  }
}

// A rank that has said goodbye may have left messages in its link.
void Job::drop_idle_links() {
  for (const auto& [peer, notice] : registry_.gone()) {
    const auto needs = [&](const auto& entry) {
      return !entry.second->failure() && entry.second->find_member(notice.rank) >= 0;
    };
    if (peer != rank() && transport_->knows(peer) && std::ranges::none_of(groups(), needs))
      transport_->forget(peer);
  }
}

ErrorInfo Job::error_by_self(Errc code, std::string_view description) const {
  return {code, core::format("{} {}", name_of(rank()), description), {rank()}};
}

core::MaybeError Job::eviction() const {
  const auto found = registry_.gone().find(rank());
  if (found == registry_.gone().end()) return {};
  const ErrorInfo& cause = found->second.cause;
  return error_by_self(
      Errc::evicted,
      core::format("{}{}; it can join again as a replacement",
                   cause.code == Errc::evicted ? "" : "was evicted, since to the others it ",
                   cause.text));
}

void Job::abort(const ErrorInfo& cause) {
  publish({.type = Type::aborted, .rank = rank(), .cause = as_peers_see(cause)});
  for (const auto& [id, group] : groups()) {
    group->fail(cause, NotifyPeers::no);
    core::mark_seen(group->error());
    view_changes_.decline(id);
  }
}

void Job::announce_exit(const ErrorInfo& cause) {
  exit_reasons_.emplace(rank(), cause);
  publish({.type = Type::stopping, .rank = rank(), .cause = cause});
}

ErrorInfo Job::as_peers_see(ErrorInfo cause) const {
  const core::MaybeError reason = exit_reason(rank());
  const bool cut_short =
      cause.code == Errc::cancelled || cause.code == Errc::abandoned || cause.code == Errc::aborted;
  if (!reason || !cut_short || cause.culprits != std::vector{rank()}) return cause;
  return {Errc::peer_left, reason->text + ", and is leaving", {rank()}};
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
  if (!closing()) {
    phase_ = control_plane_ && phase_ == Phase::open ? Phase::closing : Phase::closed;
    transport_->close();
  }
  timeout_diagnoser_.clear();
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
    return member >= 0 && !group.sequencer().has_left(member);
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
  publish({Type::group_failed, rank(), group.id, as_peers_see(*group.failure())});
}

void Job::tell_refusal(const GroupState& group, const core::CallId& call, const ErrorInfo& cause) {
  if (group.size() == 1) return;
  publish({.type = Type::call_refused,
           .rank = rank(),
           .group = group.id,
           .cause = cause,
           .round = static_cast<std::uint32_t>(2 * call.number) +
                    static_cast<std::uint32_t>(call.memory),
           .body = control::encode(call)});
}

void Job::tell_final_counters(const GroupState& group, core::FinalCounters final_counters) {
  unflushed_peers_.insert(group.members.begin(), group.members.end());
  publish({Type::group_left, rank(), group.id, {}, std::move(final_counters)});
}

}  // namespace tutti::job
