#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/group_state.hpp"

namespace tutti::job {

class Job;

/// Carries the reports of a job's SignatureCheckers between ranks. Needs the runtime's lock.
///
/// A report goes through shared memory if it can, and otherwise as a direct message. Neither way
/// needs the loop of the sender, or of a rank that forwards it.
class SignatureExchange {
 public:
  explicit SignatureExchange(Job& job) : job_(job) {}

  /// Sends the group's new reports, and reads what has come through shared memory for any group.
  void exchange(core::GroupState& group);
  void on_peer_message(int rank, const std::vector<core::SignatureReport>& reports);
  /// There is a link in shared memory to this rank.
  void note_shared_link(int rank);
  /// The ranks that have been sent direct messages.
  [[nodiscard]] const std::set<int>& addressees() const noexcept { return addressees_; }

 private:
  core::SignatureChecker::Send sender(const core::GroupState& group);
  void send(const core::GroupState& group, int member, const core::SignatureReport& report);
  void take(int rank, const core::SignatureReport& report);
  void send_to_peers();

  Job& job_;
  std::vector<int> sharing_;
  std::set<int> addressees_;
  std::map<int, std::vector<core::SignatureReport>> unsent_;
};

}  // namespace tutti::job
