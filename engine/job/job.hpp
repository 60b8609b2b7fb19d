#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "control/control_plane.hpp"
#include "core/group_state.hpp"
#include "host/algorithms/schedule.hpp"
#include "host/transport/transport.hpp"
#include "job/dump_writer.hpp"
#include "job/link_failures.hpp"
#include "job/peer_message.hpp"
#include "job/recovery_waits.hpp"
#include "job/signature_exchange.hpp"
#include "job/timeout_diagnoser.hpp"
#include "job/view_change_client.hpp"
#include "trace/recorder.hpp"

namespace tutti::job {

/// How long a rank that leaves a job waits to hear that its goodbye has arrived.
inline constexpr core::Duration goodbye_timeout = std::chrono::milliseconds(100);

/// What one `join` has made: it ties the job's groups to its control node and its host transport.
/// Needs the runtime's lock, which the node's events take themselves.
class Job final : public core::GroupControl,
                  public control::ControlPlane::Events,
                  public std::enable_shared_from_this<Job> {
 public:
  using Groups = std::map<std::uint64_t, std::shared_ptr<core::GroupState>>;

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

  Job(Services services, control::LaunchConfig place);

  /// A job of one has met at once.
  void rendezvous(const std::shared_ptr<core::Reactor>& control,
                  const std::shared_ptr<core::Reactor>& events,
                  std::shared_ptr<os::BlockingPool> blocking_pool,
                  const control::PeerInfo& peer_info);
  [[nodiscard]] bool has_peer_table() const noexcept { return !peer_table_.peers.empty(); }
  [[nodiscard]] const core::MaybeError& rendezvous_error() const noexcept {
    return rendezvous_error_;
  }
  [[nodiscard]] const core::ErrorInfo& waiting_for() const noexcept { return waiting_for_; }
  [[nodiscard]] bool connected() const noexcept { return connected_; }
  [[nodiscard]] const control::PeerTable& peer_table() const noexcept { return peer_table_; }
  /// The agreement that has let this rank in as a replacement, or 0.
  [[nodiscard]] std::uint64_t admitted_by() const noexcept { return admitted_by_; }
  /// Once met, with the rank that the job has given this one.
  [[nodiscard]] const control::LaunchConfig& place() const noexcept { return place_; }
  [[nodiscard]] const std::shared_ptr<host::Transport>& transport() const noexcept {
    return transport_;
  }

  /// Between these two, notices for groups that do not exist here yet are kept for them.
  void begin_set_up() noexcept { ++set_ups_; }
  void end_set_up();
  [[nodiscard]] bool setting_up() const noexcept { return set_ups_ != 0; }

  /// Makes a group with its host backend, and brings it up to date.
  std::shared_ptr<core::GroupState> add_group(core::GroupInfo info);
  /// Nothing may be pending on it.
  void close_group(core::GroupState& group, Closing how = Closing::left);
  [[nodiscard]] const Groups& groups() const noexcept { return groups_; }
  /// Null if it is not open here.
  [[nodiscard]] core::GroupState* find_group(std::uint64_t id) const {
    const auto found = groups_.find(id);
    return found == groups_.end() ? nullptr : found->second.get();
  }

  /// A cause that starts with this rank's name and blames it.
  [[nodiscard]] core::ErrorInfo error_by_self(Errc code, std::string_view description) const;
  /// Tells all ranks, and fails all groups.
  void abort(const core::ErrorInfo& cause);
  /// Tells all ranks why this one is about to stop. Whatever it cuts short from then on is, to
  /// them, its leaving.
  void announce_exit(const core::ErrorInfo& cause);
  /// Why a rank has aborted its engine or is stopping, if it has said.
  [[nodiscard]] core::MaybeError exit_reason(int rank) const;
  [[nodiscard]] bool has_gone(int rank) const { return gone_.contains(rank); }
  /// Why the other ranks go on without this one, if they do.
  [[nodiscard]] core::MaybeError eviction() const;

  [[nodiscard]] ViewChangeClient& view_changes() noexcept { return view_changes_; }
  [[nodiscard]] RecoveryWaits& recovery_waits() noexcept { return recovery_waits_; }
  [[nodiscard]] const LinkFailures& link_failures() const noexcept { return link_failures_; }
  [[nodiscard]] executor::ExecutorProbe& executor_probe() const noexcept {
    return *services_.executor_probe;
  }
  /// "rank 2 (host b, pid 811)".
  [[nodiscard]] std::string name_of(int rank) const;
  void publish(const control::GossipMessage& notice);
  /// As `ControlProtocol::ping`.
  void ping(int rank);
  void send(int rank, const PeerMessage& message);
  /// False in a job of one.
  bool use_protocol(std::function<void(control::ControlProtocol&, core::TimePoint)> function);

  [[nodiscard]] const trace::Recorder& recorder() const noexcept { return recorder_; }
  [[nodiscard]] trace::Snapshot snapshot(trace::Recorder::Depth depth) const;
  [[nodiscard]] trace::PendingDump dump(std::string reason) const;

  /// Whether the ranks of groups that ended well can still get all that was sent to them.
  [[nodiscard]] bool delivered() const;
  /// Leaves the job, which must have no groups. A `cause` fails a meeting in progress.
  void close(core::Duration timeout, const core::MaybeError& cause = {});
  /// Drops its links with no goodbye. `close` must follow.
  void simulate_crash();
  [[nodiscard]] bool closing() const noexcept { return closing_; }
  [[nodiscard]] bool closed() const noexcept { return closed_; }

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

  void on_waiting(const core::ErrorInfo& cause) override;
  void on_rendezvous_failed(const core::ErrorInfo& cause) override;
  void on_nccl_key(const std::string& key) override;
  void on_peer_table(const control::PeerTable& peer_table, int rank,
                     std::uint64_t admitted_by) override;
  void on_connected() override;
  void on_notice(const control::GossipMessage& notice) override;
  void on_half_window_elapsed(const control::ViewChange& change) override;
  void on_lease(const control::Lease& lease) override;
  void on_heartbeat(core::Duration interval) override;
  void on_offer(const std::vector<control::PeerInfo>& peer_infos) override;
  void on_peer_message(int rank, control::Frame frame) override;
  void on_peer_messages_lost(int rank) override;
  void on_data_link(int rank, control::DataLink link) override;
  void on_data_link_failed(int rank, const control::LinkProblem& problem) override;
  void on_closed() override;

 private:
  /// Runs it with the lock, unless the job is closing. The second also wakes the loop.
  template <class Function>
  void attend(const Function& function);
  template <class Function>
  void update(const Function& function);
  void drop_idle_links();
  void update_half_closed(const control::GossipMessage& notice);
  void answer(int rank, const PeerMessage& question);
  void dump_failure(const std::string& reason);
  [[nodiscard]] core::ErrorInfo as_peers_see(core::ErrorInfo cause) const;
  void on_membership_notice(const control::GossipMessage& notice);
  /// Whether a founder of the job or a member has set this option.
  [[nodiscard]] bool any_asks(const std::vector<int>& members,
                              bool control::PeerInfo::* option) const;
  void set_peer_table(const control::PeerTable& peer_table);
  [[nodiscard]] host::Topology topology_of(const std::vector<int>& members) const;
  static void apply(const control::GossipMessage& notice, core::GroupState& group);

  Services services_;
  control::LaunchConfig place_;
  std::shared_ptr<control::ControlPlane> control_plane_;
  std::shared_ptr<host::Transport> transport_;
  std::string nccl_key_;
  control::PeerTable peer_table_;
  std::shared_ptr<const std::vector<std::string>> names_;
  core::ErrorInfo waiting_for_{Errc::timed_out, "the meeting has not begun"};
  core::MaybeError rendezvous_error_;
  bool connected_ = false;
  bool closing_ = false;
  bool closed_ = false;
  bool warned_of_tcp_ = false;
  std::uint64_t admitted_by_ = 0;
  core::TimePoint leased_until_;  ///< By all ranks.
  control::Lease latest_lease_;

  trace::Recorder recorder_;
  core::TimePoint dumped_at_;
  TimeoutDiagnoser timeout_diagnoser_{*this};
  SignatureExchange signature_exchange_{*this};
  ViewChangeClient view_changes_{*this};
  LinkFailures link_failures_{*this};
  RecoveryWaits recovery_waits_{*this};

  Groups groups_;
  int set_ups_ = 0;
  std::vector<control::GossipMessage> unclaimed_;
  std::map<int, control::GossipMessage> gone_;
  std::map<int, control::GossipMessage> aborts_;
  std::map<int, core::ErrorInfo> exit_reasons_;
  std::set<int> unflushed_peers_;
  /// Closed groups whose communicators may be waiting for other ranks to close theirs.
  std::vector<std::weak_ptr<core::GroupState>> half_closed_;
};

}  // namespace tutti::job
