#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/group_state.hpp"
#include "host/transport/transport.hpp"
#include "job/dump_writer.hpp"
#include "job/group_registry.hpp"
#include "job/job_events.hpp"
#include "job/job_tracer.hpp"
#include "job/join_state.hpp"
#include "job/link_failures.hpp"
#include "job/peer_message.hpp"
#include "job/recovery_waits.hpp"
#include "job/signature_exchange.hpp"
#include "job/timeout_diagnoser.hpp"
#include "job/view_change_client.hpp"

namespace tutti::job {

/// How long a rank that leaves a job waits to hear that its goodbye has arrived.
inline constexpr core::Duration goodbye_timeout = std::chrono::milliseconds(100);

/// What one `join` has made. It ties the job's groups to its control plane and its host transport.
/// Needs the runtime's lock.
class Job final : public core::GroupControl, public std::enable_shared_from_this<Job> {
 public:
  using Groups = GroupRegistry::Groups;

  /// What an engine's jobs share.
  struct Services {
    std::shared_ptr<core::Runtime> runtime;
    std::shared_ptr<core::Reactor> loop;
    std::shared_ptr<trace::MetricsRegistry> metrics_registry;
    std::shared_ptr<executor::ExecutorProbe> executor_probe;
    std::shared_ptr<DumpWriter> dump_writer;
    std::weak_ptr<void> control_thread;  ///< As `LoopThread::hold`.
  };
  enum class Closing : bool { left, replaced };

  Job(Services services, control::LaunchConfig config);

  /// Starts to look for the other ranks. A job of one is complete at once.
  void rendezvous(const std::shared_ptr<core::Reactor>& control,
                  const std::shared_ptr<core::Reactor>& events,
                  std::shared_ptr<os::BlockingPool> blocking_pool,
                  const control::PeerInfo& own_info);
  [[nodiscard]] const JoinState& join_state() const noexcept { return join_state_; }
  [[nodiscard]] const control::LaunchConfig& config() const noexcept { return join_state_.config; }
  [[nodiscard]] const control::PeerTable& peer_table() const noexcept {
    return join_state_.peer_table();
  }
  /// This process's world rank.
  [[nodiscard]] int rank() const noexcept { return config().rank; }
  [[nodiscard]] const Services& services() const noexcept { return services_; }
  [[nodiscard]] const std::shared_ptr<host::Transport>& transport() const noexcept {
    return transport_;
  }

  /// Makes a group with its host backend, and applies the notices that came before it existed.
  std::shared_ptr<core::GroupState> add_group(core::GroupInfo info);
  /// Nothing may be pending on it.
  void close_group(core::GroupState& group, Closing how = Closing::left);
  /// The program has no handle and no work of the group left. It is closed once that is true on
  /// all its ranks, or it has failed.
  void note_unused(core::GroupState& group);
  [[nodiscard]] GroupRegistry& registry() noexcept { return registry_; }
  [[nodiscard]] const Groups& groups() const noexcept { return registry_.groups(); }
  /// Null if it is not open here.
  [[nodiscard]] core::GroupState* find_group(std::uint64_t id) const { return registry_.find(id); }
  /// Whether it has no group, and none is being made.
  [[nodiscard]] bool is_unused() const noexcept {
    return groups().empty() && !registry_.setting_up();
  }

  /// A cause that starts with this rank's name and blames it.
  [[nodiscard]] core::ErrorInfo error_by_self(Errc code, std::string_view description) const;
  /// Tells all ranks, and fails all groups.
  void abort(const core::ErrorInfo& cause);
  /// Tells all ranks why this one is about to stop. From then on, they see whatever it cancels or
  /// aborts as `peer_left`.
  void announce_exit(const core::ErrorInfo& cause);
  /// Why a rank has aborted its engine or is stopping, if it has said.
  [[nodiscard]] core::MaybeError exit_reason(int rank) const;
  [[nodiscard]] bool has_gone(int rank) const { return registry_.gone().contains(rank); }
  /// Why the other ranks go on without this one, if they do.
  [[nodiscard]] core::MaybeError eviction() const;

  [[nodiscard]] JobTracer& tracer() noexcept { return tracer_; }
  [[nodiscard]] ViewChangeClient& view_changes() noexcept { return view_changes_; }
  [[nodiscard]] RecoveryWaits& recovery_waits() noexcept { return recovery_waits_; }
  [[nodiscard]] const LinkFailures& link_failures() const noexcept { return link_failures_; }
  [[nodiscard]] executor::ExecutorProbe& executor_probe() const noexcept {
    return *services_.executor_probe;
  }
  /// "rank 2 (host b, pid 811)".
  [[nodiscard]] std::string name_of(int rank) const { return join_state_.name_of(rank); }
  void publish(const control::GossipMessage& notice);
  /// As `ControlProtocol::ping`.
  void ping(int rank);
  void send(int rank, const PeerMessage& message);
  /// Runs `function` on the control thread. Returns false in a job of one, which has no protocol.
  bool use_protocol(std::function<void(control::ControlProtocol&, core::TimePoint)> function);

  /// Whether all that was sent to the members of cleanly closed groups has been delivered.
  [[nodiscard]] bool delivered() const;
  /// Leaves the job, which must have no groups. A `cause` fails a rendezvous in progress.
  void close(core::Duration timeout, const core::MaybeError& cause = {});
  /// Drops its links with no goodbye. `close` must follow.
  void simulate_crash();
  [[nodiscard]] bool closing() const noexcept {
    return phase_ == Phase::closing || phase_ == Phase::closed;
  }
  [[nodiscard]] bool closed() const noexcept {
    return phase_ == Phase::crashed || phase_ == Phase::closed;
  }

  void tell_failure(const core::GroupState& group) override;
  void tell_final_counters(const core::GroupState& group,
                           core::FinalCounters final_counters) override;
  void tell_refusal(const core::GroupState& group, const core::CallId& call,
                    const core::ErrorInfo& cause) override;
  [[nodiscard]] bool holds_lease(const core::GroupState& group, core::TimePoint now) const override;
  std::shared_ptr<core::Fence> fence() override;
  void note_chained_groups() override;
  bool inquire(core::WorkState& work) override { return timeout_diagnoser_.begin(work); }
  void check_calls(core::GroupState& group) override { signature_exchange_.exchange(group); }

 private:
  friend class JobEvents;
  enum class Phase : std::uint8_t {
    open,
    closing,
    crashed,  ///< `simulate_crash` has stopped the control plane, and `close` is still to come.
    closed,
  };

  /// A callback that takes the lock and wakes the loop.
  [[nodiscard]] core::Reactor::Callback waker() const;
  [[nodiscard]] std::unique_ptr<host::Doorbell> open_doorbell() const;
  void set_peer_table(const control::PeerTable& peer_table);
  void drop_idle_links();
  void close_if_unused(core::GroupState& group);
  /// Closes those that the notice may have left with no user.
  void close_unused_groups(const control::GossipMessage& notice);
  [[nodiscard]] core::ErrorInfo as_peers_see(core::ErrorInfo cause) const;

  Services services_;
  JoinState join_state_;
  Phase phase_ = Phase::open;
  JobEvents events_{*this};
  std::shared_ptr<control::ControlPlane> control_plane_;
  std::shared_ptr<host::Transport> transport_;
  core::TimePoint leased_until_;  ///< The end of the last lease that all ranks granted.
  control::Lease latest_lease_;

  JobTracer tracer_;
  TimeoutDiagnoser timeout_diagnoser_{*this};
  SignatureExchange signature_exchange_{*this};
  ViewChangeClient view_changes_{*this};
  LinkFailures link_failures_{*this};
  RecoveryWaits recovery_waits_{*this};

  GroupRegistry registry_;

  std::map<int, core::ErrorInfo> exit_reasons_;
  /// The members of closed groups, to whom data may still be on its way.
  std::set<int> unflushed_peers_;
};

}  // namespace tutti::job
