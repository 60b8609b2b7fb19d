#include "job/link_failures.hpp"

#include <algorithm>
#include <utility>

#include "job/job.hpp"

namespace tutti::job {
namespace {

using control::GossipMessage;
using control::LinkProblem;

/// By then the notice of a peer's death or exit has usually come, which saves the ping.
constexpr core::Duration ping_delay = std::chrono::milliseconds(50);

}  // namespace

void LinkFailures::report(int peer, const LinkProblem& problem) {
  if (!timer_ || job_.has_gone(peer) || !suspects_.try_emplace(peer, Suspect{problem}).second)
    return;
  if (problem.kind == LinkProblem::Kind::shortage) {
    announce(peer, cause_of(peer, problem, ""));
  } else if (!std::exchange(timer_set_, true)) {
    timer_->set(core::Clock::now() + ping_delay);
  }
}

void LinkFailures::ping_peers() {
  timer_set_ = false;
  std::erase_if(suspects_, [&](const auto& entry) { return job_.has_gone(entry.first); });
  for (auto& [peer, suspect] : suspects_) {
    if (!std::exchange(suspect.pinged, true)) job_.ping(peer);
  }
}

core::ErrorInfo LinkFailures::cause_of(int peer, const LinkProblem& problem,
                                       const std::string& peers_shortage) const {
  const int rank = job_.rank();
  core::ErrorInfo cause{Errc::network_error,
                        core::format("the link from {} to {} {}", job_.name_of(rank),
                                     job_.name_of(peer), problem.text)};
  if (problem.kind == LinkProblem::Kind::shortage) {
    cause = {Errc::resource_exhausted, cause.text, {rank}};
  } else if (problem.kind == LinkProblem::Kind::down && !peers_shortage.empty()) {
    cause = {Errc::resource_exhausted,
             core::format("{}; rank {} cannot accept it: {}", cause.text, peer, peers_shortage),
             {peer}};
  } else if (problem.kind == LinkProblem::Kind::down) {
    // Neither end is more at fault, but no group can work that has both.
    cause.culprits = {std::max(rank, peer)};
    cause.text += core::format("; a recovery goes on without rank {}", cause.culprits.front());
  }
  return cause;
}

void LinkFailures::announce(int peer, core::ErrorInfo cause) {
  const int rank = job_.rank();
  job_.use_protocol([notice = GossipMessage{.type = GossipMessage::Type::link_failed,
                                            .rank = rank,
                                            .group = control::pair_of(rank, peer),
                                            .cause = std::move(cause),
                                            .round = epochs_[peer]}](
                        control::ControlProtocol& protocol, core::TimePoint now) {
    protocol.learn(notice, now);
  });
}

void LinkFailures::on_notice(const GossipMessage& notice) {
  if (notice.type == GossipMessage::Type::pong) {
    const auto found = suspects_.find(notice.rank);
    if (found == suspects_.end() || !found->second.pinged) return;
    return announce(notice.rank, cause_of(notice.rank, found->second.problem, notice.cause.text));
  }
  ++count_;
  const int peer = control::partner_in(notice.group, job_.rank());
  if (peer < 0 || peer >= std::ssize(job_.peer_table().peers) || notice.round < epochs_[peer])
    return;
  epochs_[peer] = notice.round + 1;
  suspects_.erase(peer);
  for (const auto& [id, group] : job_.groups()) {
    if (group->find_member(peer) >= 0) group->fail(notice.cause);
  }
  job_.transport()->forget(peer);
}

}  // namespace tutti::job
