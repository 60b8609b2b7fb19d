#include "control/rendezvous/rendezvous_client.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "control/rendezvous/addresses.hpp"

namespace tutti::control {
namespace {

using Type = StoreMessage::Type;

/// How long a redirected rank waits for the peer table, before it asks the store instead.
constexpr core::Duration redirect_timeout = std::chrono::seconds(3);

StoreMessage failure(core::ErrorInfo cause) {
  return {.type = Type::fail, .cause = std::move(cause)};
}
/// What a store says when it closes. A rank then connects again.
StoreMessage withdrawal() { return {.type = Type::withdraw}; }

}  // namespace

RendezvousClient::RendezvousClient(std::shared_ptr<core::Reactor> reactor,
                                   std::shared_ptr<os::BlockingPool> blocking_pool,
                                   LaunchConfig config, PeerInfo peer_info, Handlers handlers)
    : config_(std::move(config)),
      own_info_(std::move(peer_info)),
      handlers_(std::move(handlers)),
      connector_(reactor, std::move(blocking_pool), config_,
                 [this](const std::string& problem) { on_problem(problem); }),
      runner_(*reactor),
      stale_check_(*reactor) {}

void RendezvousClient::start() {
  handlers_.on_waiting(
      {Errc::timed_out, core::format("{} has not answered", config_.locator.describe())});
  runner_.start(run());
}

core::Task RendezvousClient::run() {
  for (;;) {
    const StoreMessage answer = co_await register_rank();
    stale_check_.cancel();
    const std::vector<PeerInfo>& peers = answer.peer_table.peers;
    const bool has_table = answer.type == Type::complete || answer.type == Type::admit;
    const auto own = std::ranges::find(peers, own_info_.incarnation, &PeerInfo::incarnation);
    if (has_table && own != peers.end()) {
      handlers_.on_peer_table(answer.peer_table, static_cast<int>(own - peers.begin()),
                              answer.history, std::move(listener_));
      break;
    }
    store_.reset();
    if (answer.type == Type::fail) co_return handlers_.on_failure(answer.cause);
    if (answer.type == Type::relocate) {
      connector_.go_to(answer.address);
    } else if (!std::exchange(is_stale_, false)) {
      on_problem(has_table ? "its peer table lacks this rank" : "it has closed");
    }
  }
  co_await follow_candidates();
}

core::TaskOf<StoreMessage> RendezvousClient::register_rank() {
  StoreConnector::Result result = co_await connector_.connect(runner_);
  if (result.fault) co_return failure(*result.fault);
  store_ = std::make_unique<FrameReader>(runner_, std::move(result.connection));
  if (connector_.hosting_fault()) co_return co_await announce_as_rival();
  if (const core::MaybeError fault = open_listener()) co_return failure(*fault);
  own_info_.endpoint = os::local_endpoint(listener_);
  send({.type = Type::register_rank, .peer_table = {.peers = {own_info_}}});
  if (connector_.may_be_stale()) stale_check_.start(watch_for_newer_store());
  co_return co_await await_answer();
}

// Another process listens where this rank was to host the store. This job's other ranks may have
// registered there, so that store must be told.
core::TaskOf<StoreMessage> RendezvousClient::announce_as_rival() {
  send({.type = Type::rival, .peer_table = {.peers = {own_info_}}});
  const std::optional<Bytes> frame = co_await store_->next();
  const auto answer = decode<StoreMessage>(frame.value_or(Bytes()));
  if (answer && answer->type == Type::fail) co_return *answer;
  co_return failure(connector_.hosting_fault().value_or(core::ErrorInfo{}));
}

core::TaskOf<StoreMessage> RendezvousClient::await_answer() {
  bool was_redirected = false;
  for (;;) {
    co_await runner_.wait([this] { return store_->is_ready() || is_stale_; });
    if (is_stale_) {
      leave({});
      absence_report_ = {};
      co_return withdrawal();
    }
    const std::optional<Bytes> frame = co_await store_->next();
    if (!frame) co_return answer_of_lost_store(true, was_redirected);
    const StoreMessage message = decode<StoreMessage>(*frame).value_or(withdrawal());
    switch (message.type) {
      case Type::waiting: report_absent(message); break;
      case Type::candidates: early_candidates_ = message.peer_table.peers; break;
      case Type::probe: send(message); break;
      case Type::redirect: {
        if (message.peer_table.peers.empty() || std::exchange(was_redirected, true)) break;
        stale_check_.cancel();
        const std::optional<StoreMessage> table = co_await fetch_peer_table(message);
        if (table) co_return *table;
        send({.type = Type::look_up});
        break;
      }
      case Type::complete:
      case Type::admit:
      case Type::fail:
      case Type::relocate: co_return message;
      default: co_return answer_of_lost_store(false, was_redirected);
    }
  }
}

// A store that torchrun has advertised may be an earlier attempt's. If it was this attempt's,
// torchrun stops this rank.
StoreMessage RendezvousClient::answer_of_lost_store(bool has_hung_up, bool was_redirected) const {
  if (!was_redirected && (!has_hung_up || config_.locator.kind == StoreLocator::Kind::torch_store))
    return withdrawal();
  return failure({Errc::peer_died,
                  core::format("rank 0 or the launcher died: {} closed without a word",
                               config_.locator.describe()),
                  {0}});
}

// The named rank answers once it has the peer table itself.
core::TaskOf<std::optional<StoreMessage>> RendezvousClient::fetch_peer_table(
    const StoreMessage& redirect) {
  const PeerInfo& source = redirect.peer_table.peers.front();
  const Hello hello{.type = LinkType::peer_table,
                    .job = redirect.peer_table.job,
                    .from = own_info_.rank,
                    .to = source.rank};
  const core::TimePoint deadline = core::Clock::now() + redirect_timeout;
  DialResult result =
      co_await dial(runner_, source.endpoint, hello, secret(), {.deadline = deadline});
  if (!result.connection) co_return std::nullopt;
  FrameReader link(runner_, std::move(result.connection));
  const std::optional<Bytes> frame = co_await link.next(deadline);
  const auto message = decode<StoreMessage>(frame.value_or(Bytes()));
  co_return message && message->type == Type::complete ? message : std::nullopt;
}

core::Task RendezvousClient::follow_candidates() {
  if (!early_candidates_.empty()) handlers_.on_candidates(early_candidates_);
  while (store_) {
    const std::optional<Bytes> frame = co_await store_->next();
    if (!frame) {
      store_.reset();
      co_return handlers_.on_candidates({});
    }
    const StoreMessage message = decode<StoreMessage>(*frame).value_or(withdrawal());
    if (message.type == Type::candidates) handlers_.on_candidates(message.peer_table.peers);
    if (message.type == Type::probe) send(message);
  }
}

core::Task RendezvousClient::watch_for_newer_store() {
  co_await connector_.wait_for_newer_store(stale_check_);
  is_stale_ = true;
  runner_.resume();
}

// The address that reaches the store is the one that the other ranks can reach too.
core::MaybeError RendezvousClient::open_listener() {
  os::Endpoint address = os::local_endpoint(store_->connection().socket()).with_port(0);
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

// A list of absent ranks explains a timeout better than the store's later disappearance does.
void RendezvousClient::on_problem(const std::string& problem) {
  if (absence_report_) return;
  handlers_.on_waiting({Errc::timed_out,
                        core::format("rank 0 has not come: {} cannot be reached ({})",
                                     config_.locator.describe(), problem),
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

void RendezvousClient::send(const StoreMessage& message) {
  if (store_) store_->connection().send(encode(message));
}

void RendezvousClient::admit(const PeerTable& peer_table,
                             const std::vector<GossipMessage>& history) {
  send({.type = Type::admit, .peer_table = peer_table, .history = history});
}

void RendezvousClient::leave(const core::MaybeError& cause) {
  if (cause) connector_.close_store(*cause);
  send(cause ? failure(*cause) : withdrawal());
}

void RendezvousClient::hang_up() {
  runner_.cancel();
  store_.reset();
}

}  // namespace tutti::control
