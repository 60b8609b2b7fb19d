#include "control/connection/listener.hpp"

#include <cerrno>
#include <utility>

namespace tutti::control {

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
      ConnectionPtr connection = FramedConnection::open(reactor_, std::move(socket));
      connection->listen({[this, id](Frame frame) { on_greeting(id, frame); },
                          [this, id](int) { remove_pending(id); }, max_greeting,
                          handlers_.takes_attachments});
      pending_[id] = {std::move(connection), core::Clock::now()};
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

ConnectionPtr Listener::remove_pending(std::uint64_t id, const Bytes& last_frame) {
  ConnectionPtr connection = std::move(pending_.extract(id).mapped().connection);
  if (!last_frame.empty()) connection->send(last_frame);
  if (std::exchange(paused_, false)) watcher_->await(true, false);
  return connection;
}

void Listener::on_greeting(std::uint64_t id, Frame frame) {
  PendingConnection& pending = pending_.at(id);
  if (pending.hello) return static_cast<void>(remove_pending(id));
  if (pending.tls) return on_hello(id, frame);
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  const auto greeting = decode<Greeting>(frame);
  const auto refuse = [&](const char* why) { remove_pending(id, encode(Answer{.refusal = why})); };
  if (preamble[0] != Greeting::expected_magic) return static_cast<void>(remove_pending(id));
  if (preamble[1] != wire_version) return refuse_version(id, frame);
  if (!greeting) return refuse("the greeting is malformed");
  if (greeting->job != 0 && greeting->job != job_) return refuse(wrong_address);
  pending.tls = make_tls(os::Tls::Role::server, secret_);
  Frame input = greeting->records;
  Answer answer;
  if (pending.tls->handshake(input, answer.records) == os::Tls::Progress::waiting &&
      !answer.records.empty()) {
    return pending.connection->send(encode(std::move(answer)));
  }
  refuse(secrets_differ);
  if (!std::exchange(has_refused_a_secret_, true)) handlers_.on_trouble();
}

void Listener::refuse_version(std::uint64_t id, Frame frame) {
  Preamble preamble{};
  std::uint64_t job = 0;
  Reader reader(frame);
  reader(preamble, job);
  // A dialer that looks for another job would take any answer for that job's, and give up.
  if (job != 0 && job != job_) return static_cast<void>(remove_pending(id));
  remove_pending(
      id, encode(Answer{.refusal = "the dialer " + versions_differ(preamble[1], "the listener")}));
  if (std::exchange(other_version_, preamble[1]) != preamble[1]) handlers_.on_trouble();
}

void Listener::on_hello(std::uint64_t id, Frame frame) {
  PendingConnection& pending = pending_.at(id);
  Bytes unsent;
  if (pending.tls->handshake(frame, unsent) == os::Tls::Progress::done)
    pending.hello = decode<Hello>(unseal(*pending.tls, frame).value_or(Bytes()));
  if (!pending.hello) return static_cast<void>(remove_pending(id));
  pending.connection->exchange_tls(std::move(pending.tls));
  consider(id);
}

void Listener::consider(std::uint64_t id) {
  const PendingConnection& pending = pending_.at(id);
  const Hello hello = pending.hello.value_or(Hello{});
  const bool is_for_another_job = hello.job != 0 && hello.job != job_;
  const bool leaves_machine =
      hello.leaves_machine || !os::stays_on_machine(pending.connection->socket());
  const Welcome welcome{
      is_for_another_job ? wrong_address : handlers_.check(hello, *pending.connection),
      leaves_machine && !hello.may_be_plain};
  if (welcome.refusal == not_yet_known) return;
  ConnectionPtr connection = remove_pending(id, encode(welcome));
  if (!welcome.keeps_tls) connection->exchange_tls(nullptr);
  if (welcome.refusal.empty()) handlers_.on_link(hello, std::move(connection));
}

void Listener::reconsider() {
  std::vector<std::uint64_t> proven;
  for (const auto& [id, pending] : pending_) {
    if (pending.hello) proven.push_back(id);
  }
  for (const std::uint64_t id : proven) consider(id);
}

}  // namespace tutti::control
