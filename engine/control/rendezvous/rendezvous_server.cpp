#include "control/rendezvous/rendezvous_server.hpp"

#include <unistd.h>

#include <utility>

#include "os/machine.hpp"
#include "os/random.hpp"

namespace tutti::control {

using namespace std::chrono_literals;

RendezvousServer::RendezvousServer(core::Reactor& reactor, StoreSocket socket, Secret secret)
    : reactor_(reactor),
      token_(socket.token),
      secret_(std::move(secret)),
      state_(*this, os::local_endpoint(socket.listener), socket.may_rebind, socket.hosts_launch),
      discovery_(reactor, {os::local_endpoint(socket.listener), secret_}),
      report_timer_(reactor.make_timer([this] {
        report_scheduled_ = false;
        state_.report();
      })) {
  listen(std::move(socket.listener));
}

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation throws
RendezvousServer::~RendezvousServer() {
  listener_.reset();
  const Bytes frame = encode(StoreMessage{.type = StoreMessage::Type::withdraw});
  for (const auto& [id, connection] : connections_) connection->send(frame);
}

void RendezvousServer::listen(os::UniqueFd socket) {
  const auto check = [](const Hello& hello, FramedConnection&) {
    return std::string(hello.type == LinkType::store ? "" : wrong_address);
  };
  const auto on_link = [this](const Hello&, ConnectionPtr link) { add_client(std::move(link)); };
  listener_.emplace(reactor_, std::move(socket), token_, secret_,
                    Listener::Handlers{check, on_link, false, [this] { schedule_report(); }});
}

void RendezvousServer::rebind(const os::Endpoint& address) {
  listener_.reset();
  if (os::UniqueFd socket = os::listen_on(address)) listen(std::move(socket));
  discovery_.move_to(address);
}

void RendezvousServer::add_client(ConnectionPtr connection) {
  const ClientId id = next_id_++;
  state_.add_client(id, os::local_endpoint(connection->socket()));
  connections_[id] = std::move(connection);
  read_from(id, max_request);
}

void RendezvousServer::read_from(ClientId id, std::size_t frame_limit) {
  const auto on_frame = [this, id](Frame frame) { state_.on_frame(id, frame, core::Clock::now()); };
  const auto on_end = [this, id](int) { state_.on_disconnected(id); };
  connections_.at(id)->listen({on_frame, on_end, frame_limit});
}

// A report costs a frame for each client, so the more there are, the rarer it is.
void RendezvousServer::schedule_report() {
  if (std::exchange(report_scheduled_, true)) return;
  report_timer_->set(core::Clock::now() + 20ms + (200us * connections_.size()));
}

// A refused process has not proven the secret, so it is only reported, and fails no rendezvous.
std::string RendezvousServer::describe_refusals() const {
  if (!listener_) return {};
  std::string reasons;
  if (const int error = listener_->shortage())
    reasons += "; it cannot accept them: " + os::describe_errno(error);
  if (const auto version = listener_->other_version())
    reasons += "; it has refused a process that " + versions_differ(*version, "the store");
  if (listener_->has_refused_a_secret())
    reasons += core::format("; it has refused a process, since {}", secrets_differ);
  return reasons;
}

std::string RendezvousServer::describe_process() const {
  return PeerInfo{.host = os::host_name(), .pid = ::getpid()}.describe();
}

os::Machine RendezvousServer::machine() const { return os::this_machine(); }

std::size_t RendezvousServer::descriptor_limit() const { return os::descriptor_limit(); }

std::uint64_t RendezvousServer::new_job_id() { return os::random_id(); }

}  // namespace tutti::control
