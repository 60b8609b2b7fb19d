#pragma once

#include <memory>
#include <string>
#include <vector>

#include "control/control_plane.hpp"

namespace tutti::job {

class Job;

/// Passes each event from a job's control thread to the part of the job that handles it. Each event
/// takes the runtime's lock itself.
class JobEvents final : public control::ControlPlane::Events {
 public:
  explicit JobEvents(Job& job) : job_(job) {}

  /// A timer on `reactor` that runs `function` as an event does.
  std::unique_ptr<core::Timer> make_timer(core::Reactor& reactor, std::function<void()> function);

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
  void on_candidates(const std::vector<control::PeerInfo>& peer_infos) override;
  void on_peer_message(int rank, control::Frame frame) override;
  void on_peer_messages_lost(int rank) override;
  void on_data_link(int rank, control::DataLink link) override;
  void on_data_link_failed(int rank, const control::LinkProblem& problem) override;
  void on_closed() override;

 private:
  /// Runs `function` with the lock, unless the job is closing.
  template <class Function>
  void locked(const Function& function);
  /// The same, and then wakes the loop.
  template <class Function>
  void update(const Function& function);
  void dispatch(const control::GossipMessage& notice);
  void dump_failure(const std::string& reason);

  Job& job_;
  bool warned_of_tcp_ = false;
};

}  // namespace tutti::job
