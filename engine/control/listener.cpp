#include "control/listener.hpp"

#include <cerrno>
#include <utility>

namespace tutti::control {

Listener::Listener(core::Reactor& reactor, os::Descriptor socket, std::uint64_t job, Secret secret,
                   Handlers handlers)
    : reactor_(reactor),
      socket_(std::move(socket)),
      job_(job),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)),
      watch_(reactor.make_watch(socket_.get(), [this] { accept(); })),
      alarm_(reactor.make_alarm([this] { accept(); })) {
  watch_->await(true, false);
}

bool Listener::drop_oldest(core::Duration age) {
  if (strangers_.empty() || core::Clock::now() - strangers_.begin()->second.came < age)
    return false;
  strangers_.erase(strangers_.begin());
  return true;
}

void Listener::accept() {
  while (drop_oldest(greeting_time)) {
  }
  const int earlier = std::exchange(shortage_, 0);
  paused_ = false;
  while (!paused_ && os::has_input(socket_)) {
    const bool has_room = strangers_.size() < most_strangers;
    if (os::Descriptor socket = has_room ? os::accept_from(socket_) : os::Descriptor()) {
      const std::uint64_t id = next_id_++;
      ConnectionPtr connection = Connection::open(reactor_, std::move(socket));
      connection->listen({[this, id](Frame frame) { greet(id, frame); },
                          [this, id](int) { dismiss(id); }, max_greeting,
                          handlers_.takes_attachments});
      strangers_[id] = {std::move(connection), core::Clock::now()};
    } else if (!has_room || errno != EAGAIN) {
      shortage_ = has_room ? errno : 0;
      paused_ = !drop_oldest(time_in_a_crowd);
    }
  }
  if (shortage_ != earlier) handlers_.on_trouble();
  // The socket stays ready meanwhile, so watching it would spin.
  if (paused_) return alarm_->set(core::Clock::now() + std::chrono::milliseconds(100));
  watch_->await(true, false);
  if (!strangers_.empty()) alarm_->set(strangers_.begin()->second.came + greeting_time);
}

ConnectionPtr Listener::dismiss(std::uint64_t id, const Bytes& last_frame) {
  ConnectionPtr connection = std::move(strangers_.extract(id).mapped().connection);
  if (!last_frame.empty()) connection->send(last_frame);
  if (std::exchange(paused_, false)) watch_->await(true, false);
  return connection;
}

void Listener::greet(std::uint64_t id, Frame frame) {
  Stranger& stranger = strangers_.at(id);
  if (stranger.hello) return static_cast<void>(dismiss(id));
  if (stranger.tls) return hear_hello(id, frame);
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  const auto greeting = decode<Greeting>(frame);
  const auto refuse = [&](const char* why) { dismiss(id, encode(Answer{.refusal = why})); };
  if (preamble[0] != Greeting::expected_magic) return static_cast<void>(dismiss(id));
  if (preamble[1] != wire_version) return refuse_version(id, frame);
  if (!greeting) return refuse("the greeting is malformed");
  if (greeting->job != 0 && greeting->job != job_) return refuse(wrong_address);
  stranger.tls = make_tls(os::Tls::Role::server, secret_);
  Frame input = greeting->records;
  Answer answer;
  if (stranger.tls->handshake(input, answer.records) == os::Tls::Progress::waiting &&
      !answer.records.empty()) {
    return stranger.connection->send(encode(std::move(answer)));
  }
  refuse(secrets_differ);
  if (!std::exchange(has_refused_a_secret_, true)) handlers_.on_trouble();
}

void Listener::refuse_version(std::uint64_t id, Frame frame) {
  Preamble preamble{};
  std::uint64_t job = 0;
  Reader reader(frame);
  reader(preamble, job);
  // One that looks for another job would take any answer for that job's, and give up.
  if (job != 0 && job != job_) return static_cast<void>(dismiss(id));
  dismiss(id,
          encode(Answer{.refusal = "the dialer " + versions_differ(preamble[1], "the listener")}));
  if (std::exchange(other_version_, preamble[1]) != preamble[1]) handlers_.on_trouble();
}

void Listener::hear_hello(std::uint64_t id, Frame frame) {
  Stranger& stranger = strangers_.at(id);
  Bytes unsent;
  if (stranger.tls->handshake(frame, unsent) == os::Tls::Progress::done)
    stranger.hello = decode<Hello>(unseal(*stranger.tls, frame).value_or(Bytes()));
  if (!stranger.hello) return static_cast<void>(dismiss(id));
  stranger.connection->exchange_tls(std::move(stranger.tls));
  consider(id);
}

void Listener::consider(std::uint64_t id) {
  const Stranger& stranger = strangers_.at(id);
  const Hello hello = stranger.hello.value_or(Hello{});
  const bool is_astray = hello.job != 0 && hello.job != job_;
  const bool leaves_machine =
      hello.leaves_machine || !os::stays_on_machine(stranger.connection->socket());
  const Welcome welcome{is_astray ? wrong_address : handlers_.check(hello, *stranger.connection),
                        leaves_machine && !hello.may_be_plain};
  if (welcome.refusal == not_yet_known) return;
  ConnectionPtr connection = dismiss(id, encode(welcome));
  if (!welcome.keeps_tls) connection->exchange_tls(nullptr);
  if (welcome.refusal.empty()) handlers_.on_link(hello, std::move(connection));
}

void Listener::reconsider() {
  std::vector<std::uint64_t> proven;
  for (const auto& [id, stranger] : strangers_) {
    if (stranger.hello) proven.push_back(id);
  }
  for (const std::uint64_t id : proven) consider(id);
}

}  // namespace tutti::control
