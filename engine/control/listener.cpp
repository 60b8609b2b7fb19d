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

ConnectionPtr Listener::dismiss(std::uint64_t id, const std::optional<Welcome>& answer) {
  ConnectionPtr connection = std::move(strangers_.extract(id).mapped().connection);
  if (answer) connection->send(encode(*answer));
  if (std::exchange(paused_, false)) watch_->await(true, false);
  return connection;
}

void Listener::greet(std::uint64_t id, Frame frame) {
  Stranger& stranger = strangers_.at(id);
  if (stranger.hello) return hear_proof(id, frame);
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  const auto hello = decode<Hello>(frame);
  const auto refuse = [&](const std::string& why) { dismiss(id, Welcome{.refusal = why}); };
  if (preamble[0] != Hello::expected_magic) return static_cast<void>(dismiss(id));
  if (preamble[1] != wire_version) return refuse_version(id, frame);
  if (!hello) return refuse("the greeting is malformed");
  if (hello->job != 0 && hello->job != job_) return refuse(wrong_address);
  if (hello->challenge.empty() != !secret_) {
    return refuse(secrets_differ(!secret_, static_cast<bool>(secret_)));
  }
  stranger.hello = hello;
  stranger.proven = !secret_;
  if (stranger.proven) return consider(id);
  stranger.challenge = make_nonce();
  stranger.connection->send(encode(Welcome{.challenge = stranger.challenge}));
}

void Listener::refuse_version(std::uint64_t id, Frame frame) {
  Preamble preamble{};
  std::uint64_t job = 0;
  Reader reader(frame);
  reader(preamble, job);
  // One that looks for another job would take any answer for that job's, and give up.
  if (job != 0 && job != job_) return static_cast<void>(dismiss(id));
  dismiss(id, Welcome{.refusal = "the dialer " + versions_differ(preamble[1], "the listener")});
  if (std::exchange(other_version_, preamble[1]) != preamble[1]) handlers_.on_trouble();
}

void Listener::hear_proof(std::uint64_t id, Frame frame) {
  Stranger& stranger = strangers_.at(id);
  const Transcript said{Transcript::Side::dialer, stranger.hello.value_or(Hello{}),
                        stranger.challenge};
  if (std::exchange(stranger.proven, true) ||
      !secret_.has_signed(encode(said), decode<std::string>(frame).value_or(""))) {
    dismiss(id, Welcome{.refusal = secrets_differ(true, true)});
    if (!std::exchange(has_refused_a_secret_, true)) handlers_.on_trouble();
  } else {
    consider(id);
  }
}

void Listener::consider(std::uint64_t id) {
  const Stranger& stranger = strangers_.at(id);
  const Hello hello = stranger.hello.value_or(Hello{});
  Welcome welcome{.refusal = handlers_.check(hello, *stranger.connection)};
  if (welcome.refusal == not_yet_known) return;
  if (secret_) {
    welcome.proof = secret_.sign(
        encode(Transcript{Transcript::Side::listener, hello, stranger.challenge, welcome.refusal}));
  }
  ConnectionPtr connection = dismiss(id, welcome);
  if (welcome.refusal.empty()) handlers_.on_link(hello, std::move(connection));
}

void Listener::reconsider() {
  for (const auto& [id, stranger] : std::map(strangers_)) {
    if (stranger.proven) consider(id);
  }
}

}  // namespace tutti::control
