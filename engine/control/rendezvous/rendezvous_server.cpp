#include "control/rendezvous/rendezvous_server.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/machine.hpp"
#include "os/random.hpp"

namespace tutti::control {
namespace {

using core::text;
using Type = StoreMessage::Type;

core::MaybeError check_loopback(const std::vector<PeerInfo>& peer_infos) {
  const auto inner = std::ranges::find_if(
      peer_infos, [](const PeerInfo& peer_info) { return peer_info.endpoint.is_loopback(); });
  for (const PeerInfo& other : peer_infos) {
    if (inner == peer_infos.end() || other.is_on_machine_of(*inner)) continue;
    return core::ErrorInfo{
        Errc::network_error,
        text(inner->describe(), " listens on ", inner->endpoint.host(), ", which ",
             other.describe(),
             " cannot reach from its machine; have all ranks reach the store by an address that "
             "is not loopback, or name another interface in TUTTI_INTERFACE"),
        {inner->rank}};
  }
  return {};
}

Bytes encode_failure(const core::ErrorInfo& cause) {
  return encode(StoreMessage{.type = Type::fail, .cause = cause});
}

}  // namespace

RendezvousServer::RendezvousServer(core::Reactor& reactor, StoreSocket socket, Secret secret)
    : reactor_(reactor),
      address_(os::local_endpoint(socket.listener)),
      token_(socket.token),
      may_withdraw_(socket.may_withdraw),
      hosts_launch_(socket.hosts_launch),
      secret_(std::move(secret)),
      discovery_(reactor, {address_, secret_}),
      report_timer_(reactor.make_timer([this] { report(); })) {
  listen(std::move(socket.listener));
}

void RendezvousServer::listen(os::UniqueFd socket) {
  const auto check = [](const Hello& hello, FramedConnection&) {
    return std::string(hello.type == LinkType::store ? "" : wrong_address);
  };
  const auto on_link = [this](const Hello&, ConnectionPtr link) { welcome(std::move(link)); };
  listener_.emplace(reactor_, std::move(socket), token_, secret_,
                    Listener::Handlers{check, on_link, false, [this] { plan_report(); }});
}

RendezvousServer::~RendezvousServer() {  // NOLINT(bugprone-exception-escape): only a failed
                                         // allocation throws
  listener_.reset();
  const Bytes going = encode(StoreMessage{.type = Type::withdraw});
  for (const auto& [id, client] : clients_) client.connection->send(going);
}

void RendezvousServer::close_with(const core::ErrorInfo& cause) {
  if (closed_) return;
  closed_ = cause;
  fail(cause);
}

void RendezvousServer::close_when_idle(const core::ErrorInfo& cause) {
  if (!closed_when_idle_) closed_when_idle_ = cause;
  if (jobs_.empty()) close_with(*closed_when_idle_);
}

void RendezvousServer::welcome(ConnectionPtr connection) {
  const std::uint64_t id = next_id_++;
  connection->listen({[this, id](Frame frame) { on_frame(id, frame); },
                      [this, id](int) { on_end(id); }, max_request});
  clients_[id].connection = std::move(connection);
}

void RendezvousServer::on_frame(std::uint64_t id, Frame frame) {
  const StoreMessage message = decode<StoreMessage>(frame).value_or(StoreMessage{Type::withdraw});
  const Client& client = clients_.at(id);
  if (message.type == Type::register_rank && message.peer_table.peers.size() == 1 &&
      !client.peer_info && client.job == 0) {
    enter(id, message.peer_table.peers.front());
  } else if (message.type == Type::fail && client.peer_info && !may_replace(*client.peer_info)) {
    fail(message.cause);
  } else if (message.type == Type::admit && client.job != 0 &&
             client.job == message.peer_table.job) {
    admit(message);
  } else if (message.type == Type::rival && message.peer_table.peers.size() == 1 && hosts_launch_) {
    answer_rival(id, message.peer_table.peers.front());
  } else if (message.type == Type::probe && client.job != 0) {
    refuse_claims(client);
  } else if (message.type == Type::close) {
    close_with(message.cause);
    withdraw(id);
  } else if (message.type == Type::look_up && client.connection->flushed()) {
    const auto number = [](const auto& job) { return job.second.number; };
    const auto job =
        client.job != 0 ? jobs_.find(client.job) : std::ranges::max_element(jobs_, {}, number);
    StoreMessage reply{.type = Type::complete};
    if (job != jobs_.end()) reply.peer_table = job->second.peer_table;
    client.connection->send(encode(reply));
  } else {
    withdraw(id);
  }
}

void RendezvousServer::on_end(std::uint64_t id) {
  const std::optional<PeerInfo> peer_info = clients_.at(id).peer_info;
  withdraw(id);
  if (!peer_info || may_replace(*peer_info)) return;
  fail({Errc::peer_died, text(peer_info->describe(), " died"), {peer_info->rank}});
}

void RendezvousServer::enter(std::uint64_t id, const PeerInfo& peer_info) {
  if (peer_info.rank >= peer_info.size || peer_info.launch_rank != peer_info.rank) {
    withdraw(id);
    return;
  }
  Client& client = clients_.at(id);
  const os::Endpoint door = os::local_endpoint(client.connection->socket());
  if (address_.is_wildcard() && !door.is_loopback() && !outer_address_) {
    outer_address_ = door;
    for (auto& [other_id, other] : clients_) {
      const int rank = other.peer_info ? other.peer_info->rank : -1;
      if (relocate(other)) peer_infos_.erase(rank);
    }
  }
  if (const core::MaybeError refusal = closed_ ? closed_ : check_launch(peer_info))
    return client.connection->send(encode_failure(*refusal));
  client.peer_info = peer_info;
  if (relocate(client)) return;
  if (const core::MaybeError fault = check(peer_info)) return fail(*fault);
  peer_infos_.emplace(peer_info.rank, peer_info);
  if (may_replace(peer_info)) probe_holder(peer_info);
  if (std::cmp_equal(peer_infos_.size(), peer_info.size)) complete();
  plan_report();
}

core::MaybeError RendezvousServer::check_launch(const PeerInfo& peer_info) const {
  std::uint64_t launch = hosts_launch_.value_or(0);
  if (launch == 0 && !peer_infos_.empty()) launch = peer_infos_.begin()->second.launch;
  if (launch == 0 || peer_info.launch == 0 || peer_info.launch == launch) return {};
  return core::ErrorInfo{Errc::mismatch,
                         text(peer_info.describe(), " has come to port ", address_.port,
                              ", where another job meets; give each job its own port"),
                         {peer_info.rank}};
}

// Until the ranks have met, nothing else tells whose they are.
void RendezvousServer::answer_rival(std::uint64_t id, const PeerInfo& peer_info) {
  const std::string host = PeerInfo{.host = os::host_name(), .pid = ::getpid()}.describe();
  core::MaybeError refusal = check_launch(peer_info);
  if (!refusal) {
    refusal = core::ErrorInfo{
        Errc::mismatch,
        last_job_ == 0
            ? text("both ", host, " and ", peer_info.describe(), " came to port ", address_.port,
                   "; give each process its own rank, and each job its own port")
            : text(host, " is alive, and hosts the store at port ", address_.port,
                   "; give each job its own port")};
    if (last_job_ == 0) close_with(*refusal);
  }
  clients_.at(id).connection->send(encode_failure(*refusal));
}

void RendezvousServer::probe_holder(const PeerInfo& peer_info) {
  for (auto& [id, client] : clients_) {
    if (client.job == 0) continue;
    const PeerInfo& holder =
        jobs_.at(client.job).peer_table.peers[static_cast<std::size_t>(client.rank)];
    if (holder.launch_rank != peer_info.launch_rank) continue;
    client.probed = core::Clock::now();
    client.connection->send(encode(StoreMessage{Type::probe}));
  }
}

// One that is slow to answer may have been evicted meanwhile, and then the claim is a
// replacement's.
void RendezvousServer::refuse_claims(const Client& holder) {
  if (core::Clock::now() - holder.probed > std::chrono::seconds(1)) return;
  PeerInfo held = jobs_.at(holder.job).peer_table.peers[static_cast<std::size_t>(holder.rank)];
  held.rank = held.launch_rank;
  for (auto& [id, client] : clients_) {
    if (!client.peer_info || client.peer_info->launch_rank != held.launch_rank ||
        !may_replace(*client.peer_info))
      continue;
    peer_infos_.erase(held.launch_rank);
    client.peer_info.reset();
    client.connection->send(encode_failure(
        {Errc::mismatch, text(held.describe(), " is alive, in the job at port ", address_.port,
                              "; give each process its own rank, and each job its own port")}));
  }
  plan_report();
}

core::MaybeError RendezvousServer::check(const PeerInfo& peer_info) const {
  if (const auto first = peer_infos_.begin();
      first != peer_infos_.end() && first->second.size != peer_info.size) {
    return core::ErrorInfo{Errc::mismatch,
                           text(peer_info.describe(), " expects ", peer_info.size, " ranks and ",
                                first->second.describe(), " expects ", first->second.size,
                                "; give all the same size, and each job its own port"),
                           {peer_info.rank}};
  }
  if (const auto twin = peer_infos_.find(peer_info.rank); twin != peer_infos_.end()) {
    return core::ErrorInfo{Errc::mismatch,
                           text("both ", twin->second.describe(), " and ", peer_info.describe(),
                                " came; give each process its own rank, and each job its own port"),
                           {peer_info.rank}};
  }
  if (const std::size_t limit = os::descriptor_limit(); std::cmp_greater(peer_info.size, limit)) {
    return core::ErrorInfo{Errc::network_error, text("the store needs a descriptor for each of ",
                                                     peer_info.size, " ranks, and may have ", limit,
                                                     "; raise its limit with `ulimit -n`")};
  }
  return {};
}

// A rank advertises the address from which it came, and loopback is no use to the others.
bool RendezvousServer::relocate(Client& client) {
  if (!outer_address_ || !client.peer_info || !client.peer_info->endpoint.is_loopback() ||
      !os::local_endpoint(client.connection->socket()).is_loopback()) {
    return false;
  }
  client.peer_info.reset();
  client.connection->send(encode(StoreMessage{.type = Type::relocate, .address = *outer_address_}));
  return true;
}

// Every rank needs all PeerInfos, but the store's own work stays linear.
void RendezvousServer::complete() {
  PeerTable peer_table{os::random_id()};
  for (const auto& [rank, peer_info] : peer_infos_) peer_table.peers.push_back(peer_info);
  if (const core::MaybeError fault = check_loopback(peer_table.peers)) return fail(*fault);
  if (std::exchange(may_withdraw_, false)) withdraw_to_one_address();
  const Bytes whole = encode(StoreMessage{.type = Type::complete, .peer_table = peer_table});
  last_job_ = peer_table.job;
  jobs_[peer_table.job] = {peer_table, next_id_++};
  for (auto& [id, client] : clients_) {
    if (!client.peer_info) continue;
    const int rank = client.peer_info->rank;
    if (rank < fan_out) {
      client.connection->send(whole);
    } else {
      const PeerInfo& source = peer_table.peers[static_cast<std::size_t>((rank / fan_out) - 1)];
      client.connection->send(
          encode(StoreMessage{.type = Type::redirect, .peer_table = {peer_table.job, {source}}}));
    }
    assign_rank(id, peer_table.job, rank);
  }
}

// Not to loopback from any other: later joins and replacements dial the address that these did.
void RendezvousServer::withdraw_to_one_address() {
  const os::Machine machine = os::this_machine();
  std::optional<os::Endpoint> common;
  for (const auto& [id, client] : clients_) {
    if (!client.peer_info) continue;
    const os::Endpoint door = os::local_endpoint(client.connection->socket());
    if (!common) common = door;
    if (outer_address_ && (door != *common || client.peer_info->machine != machine)) return;
  }
  if (!common) return;
  address_ = *common;
  listener_.reset();
  if (os::UniqueFd socket = os::listen_on(address_)) listen(std::move(socket));
  discovery_.move_to(address_);
}

void RendezvousServer::admit(const StoreMessage& message) {
  PeerTable& peer_table = jobs_.at(message.peer_table.job).peer_table;
  const std::size_t known = peer_table.peers.size();
  if (message.peer_table.peers.size() <= known) return;
  peer_table = message.peer_table;
  const Bytes frame = encode(message);
  for (auto& [id, client] : clients_) {
    for (std::size_t rank = known; rank < peer_table.peers.size() && client.peer_info; ++rank) {
      if (!client.peer_info->is_same_join(peer_table.peers[rank])) continue;
      client.connection->send(frame);
      assign_rank(id, peer_table.job, static_cast<int>(rank));
    }
  }
  plan_report();
}

void RendezvousServer::assign_rank(std::uint64_t id, std::uint64_t job, int rank) {
  Client& client = clients_.at(id);
  Running& running = jobs_.at(job);
  const int slot = running.peer_table.peers[static_cast<std::size_t>(rank)].launch_rank;
  peer_infos_.erase(slot);
  running.slots[slot] = client.rank = rank;
  ++running.clients;
  client.peer_info.reset();
  client.job = job;
  client.connection->listen(
      {[this, id](Frame frame) { on_frame(id, frame); }, [this, id](int) { on_end(id); }});
}

void RendezvousServer::withdraw(std::uint64_t id) {
  const Client client = std::move(clients_.extract(id).mapped());
  if (client.peer_info) peer_infos_.erase(client.peer_info->rank);
  plan_report();
  if (client.job == 0) return;
  Running& running = jobs_.at(client.job);
  const auto slot = running.slots.find(
      running.peer_table.peers[static_cast<std::size_t>(client.rank)].launch_rank);
  if (slot != running.slots.end() && slot->second == client.rank) running.slots.erase(slot);
  if (--running.clients == 0) jobs_.erase(client.job);
  if (jobs_.empty() && closed_when_idle_) close_with(*closed_when_idle_);
}

// The clients hang up when they have read it.
void RendezvousServer::fail(const core::ErrorInfo& cause) {
  const Bytes frame = encode_failure(cause);
  for (auto& [id, client] : clients_) {
    if (std::exchange(client.peer_info, std::nullopt)) client.connection->send(frame);
  }
  peer_infos_.clear();
  plan_report();
}

}  // namespace tutti::control
