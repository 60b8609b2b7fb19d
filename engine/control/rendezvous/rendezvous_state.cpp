#include "control/rendezvous/rendezvous_state.hpp"

#include <algorithm>
#include <utility>

namespace tutti::control {
namespace {

using Type = StoreMessage::Type;

core::MaybeError check_loopback(const std::vector<PeerInfo>& peers) {
  const auto inner = std::ranges::find_if(
      peers, [](const PeerInfo& peer_info) { return peer_info.endpoint.is_loopback(); });
  for (const PeerInfo& other : peers) {
    if (inner == peers.end() || other.is_on_machine_of(*inner)) continue;
    return core::ErrorInfo{
        Errc::network_error,
        core::format("{} listens on {}, which {} cannot reach from its machine; have all ranks "
                     "reach the store by an address that is not loopback, or name another "
                     "interface in TUTTI_INTERFACE",
                     inner->describe(), inner->endpoint.host(), other.describe()),
        {inner->rank}};
  }
  return {};
}

Bytes encode_failure(const core::ErrorInfo& cause) {
  return encode(StoreMessage{.type = Type::fail, .cause = cause});
}

}  // namespace

void RendezvousState::close_with(const core::ErrorInfo& cause) {
  if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
  close_cause_ = cause;
  fail(cause);
}

void RendezvousState::close_when_idle(const core::ErrorInfo& cause) {
  if (jobs_.empty()) return close_with(cause);
  if (phase_ != Phase::open) return;
  phase_ = Phase::closing_when_idle;
  close_cause_ = cause;
}

void RendezvousState::add_client(ClientId id, const os::Endpoint& local_address) {
  clients_[id] = {local_address};
}

void RendezvousState::on_frame(ClientId id, Frame frame, core::TimePoint now) {
  const StoreMessage message = decode<StoreMessage>(frame).value_or(StoreMessage{Type::withdraw});
  const Client& client = clients_.at(id);
  if (message.type == Type::register_rank && message.peer_table.peers.size() == 1 &&
      !client.peer_info && client.job == 0) {
    register_rank(id, message.peer_table.peers.front(), now);
  } else if (message.type == Type::fail && client.peer_info && !may_replace(*client.peer_info)) {
    fail(message.cause);
  } else if (message.type == Type::admit && client.job != 0 &&
             client.job == message.peer_table.job) {
    admit(message);
  } else if (message.type == Type::rival && message.peer_table.peers.size() == 1 && hosts_launch_) {
    answer_rival(id, message.peer_table.peers.front());
  } else if (message.type == Type::probe && client.job != 0) {
    refuse_claims(client, now);
  } else if (message.type == Type::close) {
    close_with(message.cause);
    remove_client(id);
  } else if (message.type == Type::look_up && host_.is_flushed(id)) {
    answer_look_up(id);
  } else {
    remove_client(id);
  }
}

void RendezvousState::answer_look_up(ClientId id) {
  const std::uint64_t own_job = clients_.at(id).job;
  const auto number = [](const auto& job) { return job.second.number; };
  const auto job = own_job != 0 ? jobs_.find(own_job) : std::ranges::max_element(jobs_, {}, number);
  StoreMessage reply{.type = Type::complete};
  if (job != jobs_.end()) reply.peer_table = job->second.peer_table;
  host_.send(id, encode(reply));
}

void RendezvousState::on_disconnected(ClientId id) {
  const std::optional<PeerInfo> peer_info = clients_.at(id).peer_info;
  remove_client(id);
  if (!peer_info || may_replace(*peer_info)) return;
  fail({Errc::peer_died, core::format("{} died", peer_info->describe()), {peer_info->rank}});
}

void RendezvousState::register_rank(ClientId id, const PeerInfo& peer_info, core::TimePoint now) {
  if (peer_info.rank >= peer_info.size || peer_info.launch_rank != peer_info.rank) {
    remove_client(id);
    return;
  }
  Client& client = clients_.at(id);
  if (address_.is_wildcard() && !client.local_address.is_loopback() && !outer_address_) {
    outer_address_ = client.local_address;
    for (auto& [other_id, other] : clients_) {
      const int rank = other.peer_info ? other.peer_info->rank : -1;
      if (relocate(other_id, other)) registered_.erase(rank);
    }
  }
  if (phase_ == Phase::closed) return host_.send(id, encode_failure(close_cause_));
  if (const core::MaybeError refusal = check_launch(peer_info))
    return host_.send(id, encode_failure(*refusal));
  client.peer_info = peer_info;
  if (relocate(id, client)) return;
  if (const core::MaybeError fault = check(peer_info)) return fail(*fault);
  registered_.emplace(peer_info.rank, peer_info);
  if (may_replace(peer_info)) probe_holder(peer_info, now);
  if (std::cmp_equal(registered_.size(), peer_info.size)) complete();
  host_.schedule_report();
}

core::MaybeError RendezvousState::check_launch(const PeerInfo& peer_info) const {
  std::uint64_t launch = hosts_launch_.value_or(0);
  if (launch == 0 && !registered_.empty()) launch = registered_.begin()->second.launch;
  if (launch == 0 || peer_info.launch == 0 || peer_info.launch == launch) return {};
  return core::ErrorInfo{
      Errc::mismatch,
      core::format("{} has come to port {}, where another job meets; give each job its own port",
                   peer_info.describe(), address_.port),
      {peer_info.rank}};
}

// Before the first rendezvous completes, the waiting ranks could belong to either rank 0, so all of
// them fail.
void RendezvousState::answer_rival(ClientId id, const PeerInfo& peer_info) {
  const std::string host = host_.describe_process();
  core::MaybeError refusal = check_launch(peer_info);
  if (!refusal) {
    refusal = core::ErrorInfo{
        Errc::mismatch,
        last_job_ == 0
            ? core::format("both {} and {} came to port {}; give each process its own rank, and "
                           "each job its own port",
                           host, peer_info.describe(), address_.port)
            : core::format(
                  "{} is alive, and hosts the store at port {}; give each job its own port", host,
                  address_.port)};
    if (last_job_ == 0) close_with(*refusal);
  }
  host_.send(id, encode_failure(*refusal));
}

void RendezvousState::probe_holder(const PeerInfo& peer_info, core::TimePoint now) {
  for (auto& [id, client] : clients_) {
    if (client.job == 0) continue;
    const PeerInfo& holder =
        jobs_.at(client.job).peer_table.peers[static_cast<std::size_t>(client.rank)];
    if (holder.launch_rank != peer_info.launch_rank) continue;
    client.probed_at = now;
    host_.send(id, encode(StoreMessage{Type::probe}));
  }
}

// A late answer is ignored: its sender may have been evicted since, and then a replacement is due.
void RendezvousState::refuse_claims(const Client& holder, core::TimePoint now) {
  if (now - holder.probed_at > std::chrono::seconds(1)) return;
  PeerInfo held = jobs_.at(holder.job).peer_table.peers[static_cast<std::size_t>(holder.rank)];
  held.rank = held.launch_rank;
  for (auto& [id, client] : clients_) {
    if (!client.peer_info || client.peer_info->launch_rank != held.launch_rank ||
        !may_replace(*client.peer_info))
      continue;
    registered_.erase(held.launch_rank);
    client.peer_info.reset();
    host_.send(id, encode_failure({Errc::mismatch,
                                   core::format("{} is alive, in the job at port {}; give each "
                                                "process its own rank, and each job its own port",
                                                held.describe(), address_.port)}));
  }
  host_.schedule_report();
}

core::MaybeError RendezvousState::check(const PeerInfo& peer_info) const {
  if (const auto first = registered_.begin();
      first != registered_.end() && first->second.size != peer_info.size) {
    return core::ErrorInfo{Errc::mismatch,
                           core::format("{} expects {} ranks and {} expects {}; give all the same "
                                        "size, and each job its own port",
                                        peer_info.describe(), peer_info.size,
                                        first->second.describe(), first->second.size),
                           {peer_info.rank}};
  }
  if (const auto twin = registered_.find(peer_info.rank); twin != registered_.end()) {
    return core::ErrorInfo{
        Errc::mismatch,
        core::format(
            "both {} and {} came; give each process its own rank, and each job its own port",
            twin->second.describe(), peer_info.describe()),
        {peer_info.rank}};
  }
  if (const std::size_t limit = host_.descriptor_limit(); std::cmp_greater(peer_info.size, limit)) {
    return core::ErrorInfo{Errc::network_error,
                           core::format("the store needs a descriptor for each of {} ranks, and "
                                        "may have {}; raise its limit with `ulimit -n`",
                                        peer_info.size, limit)};
  }
  return {};
}

// A rank listens on the address that it connected from, and other machines cannot reach loopback.
bool RendezvousState::relocate(ClientId id, Client& client) {
  if (!outer_address_ || !client.peer_info || !client.peer_info->endpoint.is_loopback() ||
      !client.local_address.is_loopback()) {
    return false;
  }
  client.peer_info.reset();
  host_.send(id, encode(StoreMessage{.type = Type::relocate, .address = *outer_address_}));
  return true;
}

// Most ranks get the peer table from another rank, so that the store's work stays linear.
void RendezvousState::complete() {
  PeerTable peer_table{host_.new_job_id()};
  for (const auto& [rank, peer_info] : registered_) peer_table.peers.push_back(peer_info);
  if (const core::MaybeError fault = check_loopback(peer_table.peers)) return fail(*fault);
  if (std::exchange(may_rebind_, false)) rebind_to_one_address();
  const Bytes whole = encode(StoreMessage{.type = Type::complete, .peer_table = peer_table});
  last_job_ = peer_table.job;
  jobs_[peer_table.job] = {peer_table, next_job_number_++};
  for (auto& [id, client] : clients_) {
    if (!client.peer_info) continue;
    const int rank = client.peer_info->rank;
    if (rank < fan_out) {
      host_.send(id, whole);
    } else {
      const PeerInfo& source = peer_table.peers[static_cast<std::size_t>((rank / fan_out) - 1)];
      host_.send(id, encode(StoreMessage{.type = Type::redirect,
                                         .peer_table = {peer_table.job, {source}}}));
    }
    assign_rank(id, peer_table.job, rank);
  }
}

// It keeps the address that the ranks dialed, even if that is not loopback, since later joins and
// replacements will dial it too.
void RendezvousState::rebind_to_one_address() {
  const os::Machine machine = host_.machine();
  std::optional<os::Endpoint> common;
  for (const auto& [id, client] : clients_) {
    if (!client.peer_info) continue;
    if (!common) common = client.local_address;
    if (outer_address_ && (client.local_address != *common || client.peer_info->machine != machine))
      return;
  }
  if (!common) return;
  address_ = *common;
  host_.rebind(address_);
}

void RendezvousState::admit(const StoreMessage& message) {
  PeerTable& peer_table = jobs_.at(message.peer_table.job).peer_table;
  const std::size_t known = peer_table.peers.size();
  if (message.peer_table.peers.size() <= known) return;
  peer_table = message.peer_table;
  const Bytes frame = encode(message);
  for (auto& [id, client] : clients_) {
    for (std::size_t rank = known; rank < peer_table.peers.size() && client.peer_info; ++rank) {
      if (!client.peer_info->is_same_join(peer_table.peers[rank])) continue;
      host_.send(id, frame);
      assign_rank(id, peer_table.job, static_cast<int>(rank));
    }
  }
  host_.schedule_report();
}

void RendezvousState::assign_rank(ClientId id, std::uint64_t job, int rank) {
  Client& client = clients_.at(id);
  RunningJob& running = jobs_.at(job);
  const int launch_rank = running.peer_table.peers[static_cast<std::size_t>(rank)].launch_rank;
  registered_.erase(launch_rank);
  running.holders[launch_rank] = client.rank = rank;
  ++running.clients;
  client.peer_info.reset();
  client.job = job;
  host_.lift_frame_limit(id);
}

void RendezvousState::remove_client(ClientId id) {
  const Client client = std::move(clients_.extract(id).mapped());
  host_.disconnect(id);
  if (client.peer_info) registered_.erase(client.peer_info->rank);
  host_.schedule_report();
  if (client.job == 0) return;
  RunningJob& running = jobs_.at(client.job);
  const auto entry = running.holders.find(
      running.peer_table.peers[static_cast<std::size_t>(client.rank)].launch_rank);
  if (entry != running.holders.end() && entry->second == client.rank) running.holders.erase(entry);
  if (--running.clients == 0) jobs_.erase(client.job);
  if (jobs_.empty() && phase_ == Phase::closing_when_idle) close_with(close_cause_);
}

// The clients disconnect once they have read the failure.
void RendezvousState::fail(const core::ErrorInfo& cause) {
  const Bytes frame = encode_failure(cause);
  for (auto& [id, client] : clients_) {
    if (std::exchange(client.peer_info, std::nullopt)) host_.send(id, frame);
  }
  registered_.clear();
  host_.schedule_report();
}

bool RendezvousState::is_member(const RunningJob& running, const PeerInfo& peer_info) {
  const auto entry = running.holders.find(peer_info.launch_rank);
  if (entry == running.holders.end()) return false;
  const PeerInfo& holder = running.peer_table.peers[static_cast<std::size_t>(entry->second)];
  return holder.pid == peer_info.pid && holder.is_on_machine_of(peer_info);
}

bool RendezvousState::may_replace(const PeerInfo& peer_info) const {
  return !jobs_.empty() && std::ranges::none_of(jobs_, [&](const auto& job) {
    return is_member(job.second, peer_info);
  });
}

void RendezvousState::send_candidates(std::uint64_t job, RunningJob& running) {
  StoreMessage candidates{.type = Type::candidates};
  for (const auto& [rank, peer_info] : registered_) {
    if (!is_member(running, peer_info)) candidates.peer_table.peers.push_back(peer_info);
  }
  if (candidates.peer_table.peers.empty() && running.last_candidates.empty()) return;
  const Bytes frame = encode(candidates);
  if (std::exchange(running.last_candidates, frame) == frame) return;
  for (const auto& [id, client] : clients_) {
    if (client.job == job) host_.send(id, frame);
  }
}

void RendezvousState::report() {
  for (auto& [job, running] : jobs_) send_candidates(job, running);
  if (registered_.empty()) return;
  constexpr std::size_t max_runs = 16;
  const int size = registered_.begin()->second.size;
  StoreMessage waiting{.type = Type::waiting,
                       .absent_count = size - static_cast<int>(registered_.size())};
  int next = 0;
  const auto note_present = [&](int rank) {
    std::vector<core::RankSet::Run>& runs = waiting.absent.runs;
    if (rank > next && runs.size() < max_runs) runs.push_back({next, rank});
    next = rank + 1;
  };
  for (const auto& [rank, peer_info] : registered_) note_present(rank);
  note_present(size);
  waiting.cause.text = host_.describe_refusals();
  const Bytes frame = encode(waiting);
  waiting.cause.text +=
      "; the job that runs there admits a replacement, for a rank that it has lost and with a GPU "
      "only if it has them, when its ranks call recover";
  const Bytes to_replacement = encode(waiting);
  for (const auto& [id, client] : clients_) {
    if (!client.peer_info || !host_.is_flushed(id)) continue;
    host_.send(id, may_replace(*client.peer_info) ? to_replacement : frame);
  }
}

}  // namespace tutti::control
