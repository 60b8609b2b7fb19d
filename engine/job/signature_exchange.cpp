#include "job/signature_exchange.hpp"

#include <algorithm>
#include <utility>

#include "control/shm_policy.hpp"
#include "job/job.hpp"

namespace tutti::job {

using core::GroupState;
using core::SignatureReport;

core::SignatureChecker::Send SignatureExchange::sender(const GroupState& group) {
  return [this, &group](int member, const SignatureReport& report) { send(group, member, report); };
}

// In a large group, ranks forward reports along a tree, and only a direct message wakes them to.
void SignatureExchange::send(const GroupState& group, int member, const SignatureReport& report) {
  const int rank = group.world_rank(member);
  const bool is_of_message =
      report.type == SignatureReport::Type::send || report.type == SignatureReport::Type::recv;
  if (is_of_message || group.size() <= core::SignatureChecker::max_without_tree) {
    host::ReportRings* const rings = job_.transport()->notes(rank);
    if (rings != nullptr && rings->write(report)) return;
    const auto peer_info = [&](int of) -> auto& {
      return job_.peer_table().peers[static_cast<std::size_t>(of)];
    };
    if (control::may_share(peer_info(rank), peer_info(job_.rank())) && !job_.has_gone(rank))
      job_.transport()->request_link(rank);
  }
  unsent_[rank].push_back(report);
}

void SignatureExchange::send_to_peers() {
  if (unsent_.empty()) return;
  for (auto& [rank, reports] : std::exchange(unsent_, {})) {
    if (job_.has_gone(rank)) continue;
    addressees_.insert(rank);
    job_.send(rank, {.type = PeerMessage::Type::calls, .body = control::encode(reports)});
  }
}

void SignatureExchange::take(int rank, const SignatureReport& report) {
  GroupState* const group = job_.find_group(report.group);
  const int member = group != nullptr && !group->failure() ? group->find_member(rank) : -1;
  if (member < 0) return;
  if (core::MaybeError fault = group->signature_checker().receive(member, report, sender(*group)))
    group->fail(std::move(*fault));
}

void SignatureExchange::exchange(GroupState& group) {
  if (group.failure()) return;
  if (core::MaybeError fault = group.signature_checker().flush(sender(group)))
    group.fail(std::move(*fault));
  for (const int rank : sharing_) {
    host::ReportRings* const rings = job_.transport()->notes(rank);
    for (SignatureReport report; rings != nullptr && rings->read(report);) take(rank, report);
  }
  send_to_peers();
}

void SignatureExchange::on_peer_message(int rank, const std::vector<SignatureReport>& reports) {
  for (const SignatureReport& report : reports) take(rank, report);
  send_to_peers();
}

void SignatureExchange::note_shared_link(int rank) {
  if (std::ranges::count(sharing_, rank) == 0) sharing_.push_back(rank);
}

}  // namespace tutti::job
