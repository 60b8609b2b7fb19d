#include "control/rendezvous/rendezvous_client.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "control/rendezvous/addresses.hpp"

namespace tutti::control {

using Type = StoreMessage::Type;

RendezvousClient::RendezvousClient(std::shared_ptr<core::Reactor> reactor,
                                   std::shared_ptr<os::BlockingPool> blocking_pool,
                                   LaunchConfig config, PeerInfo peer_info, Handlers handlers)
    : reactor_(std::move(reactor)),
      config_(std::move(config)),
      own_info_(std::move(peer_info)),
      handlers_(std::move(handlers)),
      connector_(std::make_shared<StoreConnector>(
          reactor_, std::move(blocking_pool), config_,
          StoreConnector::Handlers{[this](const std::string& problem) { on_problem(problem); },
                                   [this](const core::ErrorInfo& cause) { fail(cause); },
                                   [this](ConnectionPtr link) { register_rank(std::move(link)); },
                                   [this] {
                                     leave({});
                                     connection_.reset();
                                     absence_report_ = {};
                                   }})),
      source_timer_(reactor_->make_timer([this] { ask_store_for_peer_table(); })) {}

void RendezvousClient::start() {
  handlers_.on_waiting(
      {Errc::timed_out, core::format("{} has not answered", config_.locator.describe())});
  connector_->start();
}

// A list of absent ranks explains a timeout better than the store's later disappearance does.
void RendezvousClient::on_problem(const std::string& problem) {
  if (absence_report_) return;
  handlers_.on_waiting({Errc::timed_out,
                        core::format("rank 0 has not come: {} cannot be reached ({})",
                                     config_.locator.describe(), problem),
                        {0}});
}

void RendezvousClient::retry(const std::string& problem) {
  connection_.reset();
  on_problem(problem);
  connector_->retry();
}

void RendezvousClient::fail(const core::ErrorInfo& cause) {
  connection_.reset();
  connector_->stop();
  handlers_.on_failure(cause);
}

// The address that reaches the store is the one that the other ranks can reach too.
core::MaybeError RendezvousClient::open_listener() {
  os::Endpoint address = os::local_endpoint(connection_->socket()).with_port(0);
  if (address.family == os::Endpoint::Family::local && !config_.opens_no_port) {
    address = os::usable_loopback();
  }
  if (config_.interface) {
    core::MaybeError fault = choose_interface(config_.interface, os::list_interfaces(), address);
    if (fault) return fault;
  }
  listener_ = os::listen_on(address);
  if (listener_) return {};
  return core::ErrorInfo{
      os::is_shortage(errno) ? Errc::resource_exhausted : Errc::network_error,
      core::format("cannot listen on {}: {}", address.host(), os::describe_errno(errno))};
}

void RendezvousClient::register_rank(ConnectionPtr connection) {
  connection_ = std::move(connection);
  if (connector_->hosting_fault()) return announce_as_rival();
  if (const core::MaybeError fault = open_listener()) return fail(*fault);
  own_info_.endpoint = os::local_endpoint(listener_);
  connection_->listen({[this](Frame frame) { on_frame(frame); }, [this](int) { on_store_lost(); }});
  connection_->send(
      encode(StoreMessage{.type = Type::register_rank, .peer_table = {.peers = {own_info_}}}));
}

// Another process listens where this rank was to host the store. This job's other ranks may have
// registered there, so that store must be told.
void RendezvousClient::announce_as_rival() {
  const auto on_answer = [this](Frame frame) {
    const auto answer = decode<StoreMessage>(frame);
    core::ErrorInfo cause = connector_->hosting_fault().value_or(core::ErrorInfo{});
    if (answer && answer->type == Type::fail) cause = answer->cause;
    fail(cause);
  };
  connection_->listen({on_answer, [on_answer](int) { on_answer({}); }});
  connection_->send(
      encode(StoreMessage{.type = Type::rival, .peer_table = {.peers = {own_info_}}}));
}

void RendezvousClient::on_frame(Frame frame) {
  const StoreMessage message = decode<StoreMessage>(frame).value_or(StoreMessage{Type::withdraw});
  if (message.type == Type::candidates && phase_ == Phase::complete)
    return handlers_.on_candidates(message.peer_table.peers);
  if (message.type == Type::probe && phase_ == Phase::complete) return connection_->send(frame);
  if (phase_ == Phase::complete) return;
  switch (message.type) {
    case Type::waiting: return report_absent(message);
    case Type::redirect: return fetch_peer_table(message);
    case Type::complete:
    case Type::admit: return on_peer_table_received(message);
    case Type::candidates: early_candidates_ = message.peer_table.peers; return;
    case Type::fail: return fail(message.cause);
    case Type::relocate: connection_.reset(); return connector_->go_to(message.address);
    default: return phase_ == Phase::redirected ? on_store_lost() : retry("it has closed");
  }
}

void RendezvousClient::on_store_lost() {
  connection_.reset();
  if (phase_ == Phase::complete) return handlers_.on_candidates({});
  if (source_dial_) return;
  // The store may have been an earlier attempt's. If it was not, torchrun stops this rank.
  if (config_.locator.kind == StoreLocator::Kind::torch_store && phase_ == Phase::registering)
    return retry("it has closed");
  fail({Errc::peer_died,
        core::format("rank 0 or the launcher died: {} closed without a word",
                     config_.locator.describe()),
        {0}});
}

void RendezvousClient::report_absent(const StoreMessage& message) {
  const std::vector<int> absent = message.absent.ranks();
  const int unlisted = message.absent_count - message.absent.size();
  absence_report_ =
      core::ErrorInfo{Errc::timed_out,
                      core::format("{}{} of {}{} not come to {}{}", core::name_ranks(absent),
                                   unlisted > 0 ? core::format(" and {} others", unlisted) : "",
                                   own_info_.size, message.absent_count == 1 ? " has" : " have",
                                   config_.locator.describe(), message.cause.text),
                      absent};
  handlers_.on_waiting(*absence_report_);
}

// The named rank answers once it has the peer table itself. If it does not, the store is asked.
void RendezvousClient::fetch_peer_table(const StoreMessage& redirect) {
  if (redirect.peer_table.peers.empty() || phase_ == Phase::redirected) return;
  phase_ = Phase::redirected;
  connector_->stop();
  const PeerInfo& source = redirect.peer_table.peers.front();
  const auto on_peer_table = [this](Frame frame) {
    const auto message = decode<StoreMessage>(frame);
    message && message->type == Type::complete ? on_peer_table_received(*message)
                                               : ask_store_for_peer_table();
  };
  const auto on_dialed = [this, on_peer_table](const DialResult& result) {
    if (result.outcome != DialResult::Outcome::connected || !source_dial_) {
      return ask_store_for_peer_table();
    }
    source_ = source_dial_->take();
    source_->listen({on_peer_table, [this](int) { ask_store_for_peer_table(); }});
  };
  const Hello hello{.type = LinkType::peer_table,
                    .job = redirect.peer_table.job,
                    .from = own_info_.rank,
                    .to = source.rank};
  source_dial_.emplace(*reactor_, source.endpoint, hello, secret(), on_dialed);
  source_timer_->set(core::Clock::now() + std::chrono::seconds(3));
}

void RendezvousClient::ask_store_for_peer_table() {
  if (!source_dial_) return;
  source_dial_.reset();
  source_.reset();
  connection_ ? connection_->send(encode(StoreMessage{Type::look_up})) : on_store_lost();
}

void RendezvousClient::on_peer_table_received(const StoreMessage& message) {
  source_dial_.reset();
  source_.reset();
  source_timer_->cancel();
  const std::vector<PeerInfo>& peers = message.peer_table.peers;
  const auto own = std::ranges::find(peers, own_info_.incarnation, &PeerInfo::incarnation);
  if (own == peers.end()) {
    phase_ = Phase::registering;
    return retry("its roster lacks this rank");
  }
  phase_ = Phase::complete;
  connector_->stop();
  handlers_.on_peer_table(message.peer_table, static_cast<int>(own - peers.begin()),
                          message.history, std::move(listener_));
  if (!early_candidates_.empty()) handlers_.on_candidates(early_candidates_);
}

void RendezvousClient::admit(const PeerTable& peer_table,
                             const std::vector<GossipMessage>& history) {
  if (!connection_) return;
  connection_->send(
      encode(StoreMessage{.type = Type::admit, .peer_table = peer_table, .history = history}));
}

void RendezvousClient::leave(const core::MaybeError& cause) {
  if (cause) connector_->close_store(*cause);
  if (!connection_) return;
  connection_->send(encode(StoreMessage{.type = cause ? Type::fail : Type::withdraw,
                                        .cause = cause.value_or(core::ErrorInfo{})}));
}

}  // namespace tutti::control
