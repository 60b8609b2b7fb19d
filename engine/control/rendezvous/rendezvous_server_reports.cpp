// What the store tells its clients unasked: who is absent, and who waits to be admitted.

#include <algorithm>
#include <utility>

#include "control/rendezvous/rendezvous_server.hpp"

namespace tutti::control {

using namespace std::chrono_literals;
using Type = StoreMessage::Type;

bool RendezvousServer::is_member(const Running& running, const PeerInfo& peer_info) {
  const auto slot = running.slots.find(peer_info.launch_rank);
  if (slot == running.slots.end()) return false;
  const PeerInfo& holder = running.peer_table.peers[static_cast<std::size_t>(slot->second)];
  return holder.pid == peer_info.pid && holder.is_on_machine_of(peer_info);
}

bool RendezvousServer::may_replace(const PeerInfo& peer_info) const {
  return !jobs_.empty() && std::ranges::none_of(jobs_, [&](const auto& job) {
    return is_member(job.second, peer_info);
  });
}

// A report costs a frame for each client, so the more there are, the rarer it is.
void RendezvousServer::plan_report() {
  if (std::exchange(report_planned_, true)) return;
  report_timer_->set(core::Clock::now() + 20ms + (200us * clients_.size()));
}

void RendezvousServer::make_offer(std::uint64_t job, Running& running) {
  StoreMessage offer{.type = Type::candidates};
  for (const auto& [slot, peer_info] : peer_infos_) {
    if (!is_member(running, peer_info)) offer.peer_table.peers.push_back(peer_info);
  }
  if (offer.peer_table.peers.empty() && running.offer.empty()) return;
  const Bytes frame = encode(offer);
  if (std::exchange(running.offer, frame) == frame) return;
  for (const auto& [id, client] : clients_) {
    if (client.job == job) client.connection->send(frame);
  }
}

void RendezvousServer::report() {
  report_planned_ = false;
  for (auto& [job, running] : jobs_) make_offer(job, running);
  if (peer_infos_.empty()) return;
  constexpr std::size_t max_runs = 16;
  const int size = peer_infos_.begin()->second.size;
  StoreMessage waiting{.type = Type::waiting,
                       .absent_count = size - static_cast<int>(peer_infos_.size())};
  int next = 0;
  const auto note_present = [&](int rank) {
    std::vector<core::RankSet::Run>& runs = waiting.absent.runs;
    if (rank > next && runs.size() < max_runs) runs.push_back({next, rank});
    next = rank + 1;
  };
  for (const auto& [rank, peer_info] : peer_infos_) note_present(rank);
  note_present(size);
  if (const int error = listener_ ? listener_->shortage() : 0) {
    waiting.cause.text = "; it cannot accept them: " + os::describe_errno(error);
  }
  // Such a process cannot prove the secret, so it must not be able to fail the meeting.
  if (const auto version = listener_ ? listener_->other_version() : std::nullopt) {
    waiting.cause.text +=
        "; it has refused a process that " + versions_differ(*version, "the store");
  }
  if (listener_ && listener_->has_refused_a_secret())
    waiting.cause.text += core::text("; it has refused a process, since ", secrets_differ);
  const Bytes frame = encode(waiting);
  waiting.cause.text +=
      "; the job that runs there admits a replacement, for a rank that it has lost and with a GPU "
      "only if it has them, when its ranks call recover";
  const Bytes to_replacement = encode(waiting);
  for (const auto& [id, client] : clients_) {
    if (!client.peer_info || !client.connection->flushed()) continue;
    client.connection->send(may_replace(*client.peer_info) ? to_replacement : frame);
  }
}

}  // namespace tutti::control
