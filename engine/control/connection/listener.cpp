#include "control/connection/listener.hpp"

#include <cerrno>
#include <utility>

namespace tutti::control {
namespace {

/// Finishes TLS. Returns nothing unless the dialer has proven the secret.
std::optional<Hello> read_hello(Frame frame, os::Tls& tls) {
  Bytes unsent;
  if (tls.handshake(frame, unsent) != os::Tls::Progress::done) return {};
  return decode<Hello>(unseal(tls, frame).value_or(Bytes()));
}

}  // namespace

Listener::Listener(core::Reactor& reactor, os::UniqueFd socket, std::uint64_t job, Secret secret,
                   Handlers handlers)
    : reactor_(reactor),
      socket_(std::move(socket)),
      job_(job),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)),
      watcher_(reactor.make_fd_watcher(socket_.get(), [this] { accept(); })),
      timer_(reactor.make_timer([this] { accept(); })) {
  watcher_->await(true, false);
}

bool Listener::drop_oldest(core::Duration age) {
  if (pending_.empty() || core::Clock::now() - pending_.begin()->second.accepted_at < age)
    return false;
  pending_.erase(pending_.begin());
  return true;
}

void Listener::accept() {
  while (drop_oldest(greeting_time)) {
  }
  const int earlier = std::exchange(shortage_, 0);
  paused_ = false;
  while (!paused_ && os::has_input(socket_)) {
    const bool has_room = pending_.size() < max_pending_connections;
    if (os::UniqueFd socket = has_room ? os::accept_from(socket_) : os::UniqueFd()) {
      const std::uint64_t id = next_id_++;
      TaskRunner& runner = pending_.try_emplace(id, reactor_).first->second.runner;
      runner.start(serve(id, FramedConnection::open(reactor_, std::move(socket))));
    } else if (!has_room || errno != EAGAIN) {
      shortage_ = has_room ? errno : 0;
      paused_ = !drop_oldest(overload_timeout);
    }
  }
  if (shortage_ != earlier) handlers_.on_trouble();
  // The socket stays ready meanwhile, so watching it would spin.
  if (paused_) return timer_->set(core::Clock::now() + std::chrono::milliseconds(100));
  watcher_->await(true, false);
  if (!pending_.empty()) timer_->set(pending_.begin()->second.accepted_at + greeting_time);
}

core::Task Listener::serve(std::uint64_t id, ConnectionPtr connection) {
  FrameReader link(pending_.at(id).runner, std::move(connection), max_greeting,
                   handlers_.takes_attachments);
  const std::optional<Hello> hello = co_await handshake(link);
  pending_.erase(id);
  if (std::exchange(paused_, false)) watcher_->await(true, false);
  if (hello) handlers_.on_link(*hello, link.release());
}

core::TaskOf<std::optional<Hello>> Listener::handshake(FrameReader& link) {
  FramedConnection& connection = link.connection();
  const std::optional<Bytes> greeting = co_await link.next();
  std::unique_ptr<os::Tls> tls = greeting ? answer_greeting(*greeting, connection) : nullptr;
  if (!tls) co_return std::nullopt;

  const std::optional<Bytes> proof = co_await link.next();
  const std::optional<Hello> hello = proof ? read_hello(*proof, *tls) : std::nullopt;
  if (!hello) co_return std::nullopt;
  connection.exchange_tls(std::move(tls));

  Welcome welcome{wrong_address};
  while (!is_for_another_job(hello->job)) {
    welcome.refusal = handlers_.check(*hello, connection);
    if (welcome.refusal != not_yet_known) break;
    co_await std::suspend_always();               // Until `reconsider`.
    if (link.is_ready()) co_return std::nullopt;  // The dialer has given up, or is not waiting.
  }
  const bool leaves_machine = hello->leaves_machine || !os::stays_on_machine(connection.socket());
  welcome.keeps_tls = leaves_machine && !hello->may_be_plain;
  connection.send(encode(welcome));
  if (!welcome.keeps_tls) connection.exchange_tls(nullptr);
  co_return welcome.refusal.empty() ? hello : std::nullopt;
}

std::unique_ptr<os::Tls> Listener::answer_greeting(Frame frame, FramedConnection& connection) {
  const auto refuse = [&](const char* why) {
    connection.send(encode(Answer{.refusal = why}));
    return nullptr;
  };
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  if (preamble[0] != Greeting::expected_magic) return nullptr;
  if (preamble[1] != wire_version) {
    refuse_version(frame, connection);
    return nullptr;
  }
  const auto greeting = decode<Greeting>(frame);
  if (!greeting) return refuse("the greeting is malformed");
  if (is_for_another_job(greeting->job)) return refuse(wrong_address);
  std::unique_ptr<os::Tls> tls = make_tls(os::Tls::Role::server, secret_);
  Frame input = greeting->records;
  Answer answer;
  if (tls->handshake(input, answer.records) != os::Tls::Progress::waiting ||
      answer.records.empty()) {
    if (!std::exchange(has_refused_a_secret_, true)) handlers_.on_trouble();
    return refuse(secrets_differ);
  }
  connection.send(encode(std::move(answer)));
  return tls;
}

void Listener::refuse_version(Frame frame, FramedConnection& connection) {
  Preamble preamble{};
  std::uint64_t job = 0;
  Reader reader(frame);
  reader(preamble, job);
  // A dialer that looks for another job would take any answer for that job's, and give up.
  if (is_for_another_job(job)) return;
  connection.send(
      encode(Answer{.refusal = "the dialer " + versions_differ(preamble[1], "the listener")}));
  if (std::exchange(other_version_, preamble[1]) != preamble[1]) handlers_.on_trouble();
}

// A task that ends removes itself from `pending_`.
void Listener::reconsider() {
  std::vector<std::function<void()>> wakers;
  wakers.reserve(pending_.size());
  for (const auto& [id, pending] : pending_) wakers.push_back(pending.runner.waker());
  for (const auto& wake : wakers) wake();
}

}  // namespace tutti::control
