#pragma once

#include <functional>
#include <memory>
#include <set>

#include "cli/address.hpp"
#include "control/peer_messenger.hpp"
#include "control/rendezvous/store_connector.hpp"
#include "trace/job_snapshot.hpp"

namespace tutti::cli {

/// Queries the ranks of a running job from outside the job. The store is needed only to learn the
/// ranks' addresses, so later queries work without it. Not thread-safe.
class StatusClient {
 public:
  struct StatusReply {
    trace::JobSnapshot job_snapshot;
    std::string problem;  ///< Why there is no snapshot; empty on success.
  };

  StatusClient(const std::shared_ptr<core::Reactor>& reactor, const StoreAccess& store);

  /// Only one query may be in progress. With `dump`, each rank also writes its flight recorder.
  void query(bool dump, std::function<void(StatusReply)> then);

 private:
  core::Task connect();
  void give_up(const std::string& problem);
  void on_peer_table(control::Frame frame);
  void without_store(const std::string& problem);
  void ask_ranks();
  void on_peer_message(int rank, control::Frame frame);
  void on_reply(int rank);
  void finish();

  std::string store_name_;
  control::StoreConnector connector_;
  control::TaskRunner runner_;
  std::string store_problem_ = "it does not answer";
  control::ConnectionPtr connection_;
  control::PeerTable peer_table_;
  control::PeerMessenger messenger_;
  std::unique_ptr<core::Timer> timer_;

  std::function<void(StatusReply)> then_;
  bool dump_ = false;
  std::uint64_t number_ = 0;
  StatusReply reply_;
  std::set<int> unanswered_;
};

}  // namespace tutti::cli
