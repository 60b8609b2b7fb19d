#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "control/data_link_connector.hpp"
#include "core/util/reactor.hpp"

namespace tutti::job {

class Job;

/// Decides what a failed data link means. Needs the runtime's lock.
///
/// Usually its peer has died or left, and a notice soon says so. So the link itself is at fault
/// only if the peer answers a ping through the other ranks. Then both ends drop it, and fail the
/// groups that they share, whose messages it may have lost. The next use opens a new one.
class LinkFailures {
 public:
  explicit LinkFailures(Job& job) : job_(job) {}

  /// A timer that calls `ping_peers`.
  void attach(std::unique_ptr<core::Timer> timer) { timer_ = std::move(timer); }
  /// Only the first problem of each link counts.
  void report(int peer, const control::LinkProblem& problem);
  void ping_peers();
  /// A `pong` or a `link_failed`.
  void on_notice(const control::GossipMessage& notice);
  /// How many link failures this rank has heard of, between any two ranks.
  [[nodiscard]] std::uint64_t count() const noexcept { return count_; }

 private:
  struct Suspect {
    control::LinkProblem problem;
    bool pinged = false;
  };

  void announce(int peer, core::ErrorInfo cause);
  [[nodiscard]] core::ErrorInfo cause_of(int peer, const control::LinkProblem& problem,
                                         const std::string& peers_shortage) const;

  Job& job_;
  std::unique_ptr<core::Timer> timer_;
  bool timer_set_ = false;
  std::map<int, Suspect> suspects_;
  std::map<int, std::uint32_t> epochs_;
  std::uint64_t count_ = 0;
};

}  // namespace tutti::job
