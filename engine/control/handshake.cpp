#include "control/handshake.hpp"

#include <array>
#include <cerrno>
#include <utility>

namespace tutti::control {
namespace {

using namespace std::chrono_literals;
using Outcome = DialResult::Outcome;

constexpr std::size_t max_greeting = 1024;
constexpr core::Duration greeting_time = 30s;
constexpr core::Duration accept_pause = 100ms;

/// The magic number and the version.
using Preamble = std::array<std::uint32_t, 2>;

DialResult read_welcome(Frame frame) {
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  if (preamble[0] == Welcome::expected_magic && preamble[1] != wire_version) {
    return {Outcome::refused, core::text("it speaks wire version ", preamble[1], " and this rank ",
                                         wire_version, "; build all ranks with one tutti release")};
  }
  const auto welcome = decode<Welcome>(frame);
  if (!welcome || welcome->magic != Welcome::expected_magic) {
    return {Outcome::unreachable, "what answers there is not tutti", true};
  }
  return {welcome->refusal.empty() ? Outcome::connected : Outcome::refused, welcome->refusal,
          welcome->refusal == wrong_address};
}

DialResult unreachable(int error) {
  if (error == EMSGSIZE) return {Outcome::unreachable, "what answers there is not tutti", true};
  return {Outcome::unreachable, error == 0 ? "it closed the connection" : os::describe_errno(error),
          error == 0 || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE};
}

}  // namespace

std::string check_address(const Roster& roster, const Hello& hello, int rank) {
  if (hello.job != roster.job || hello.to != rank || hello.from == rank ||
      (hello.from < 0 && hello.purpose != Purpose::letters)) {
    return wrong_address;
  }
  return hello.from < std::ssize(roster.cards) ? "" : not_yet_known;
}

Dial::Dial(core::Reactor& reactor, os::Descriptor socket, const Hello& hello,
           const std::function<void(const DialResult&)>& handler,
           const os::Descriptor& attachment) {
  if (!socket) {
    const int error = errno;
    early_failure_ = reactor.make_alarm([handler, error] { handler(unreachable(error)); });
    early_failure_->ring();
    return;
  }
  connection_ = Connection::open(reactor, std::move(socket));
  connection_->listen({[handler](Frame frame) { handler(read_welcome(frame)); },
                       [handler](int error) { handler(unreachable(error)); }, max_greeting});
  connection_->send(encode(hello), attachment);
}

Listener::Listener(core::Reactor& reactor, os::Descriptor socket, Handlers handlers)
    : reactor_(reactor),
      socket_(std::move(socket)),
      handlers_(std::move(handlers)),
      watch_(reactor.make_watch(socket_.get(), [this] { accept(); })),
      alarm_(reactor.make_alarm([this] { accept(); })) {
  watch_->await(true, false);
}

void Listener::accept() {
  const core::TimePoint now = core::Clock::now();
  while (!strangers_.empty() && strangers_.begin()->second.deadline <= now) {
    strangers_.erase(strangers_.begin());
  }
  while (os::Descriptor socket = os::accept_from(socket_)) {
    const std::uint64_t id = next_id_++;
    ConnectionPtr connection = Connection::open(reactor_, std::move(socket));
    connection->listen({[this, id](Frame frame) { greet(id, frame); },
                        [this, id](int) { strangers_.erase(id); }, max_greeting, nullptr,
                        handlers_.takes_attachments});
    strangers_[id] = {std::move(connection), now + greeting_time};
  }
  if (errno != EAGAIN && errno != ECONNABORTED) {
    alarm_->set(now +
                accept_pause);  // Out of descriptors: the listener would stay ready, and spin.
    return;
  }
  watch_->await(true, false);
  if (!strangers_.empty()) alarm_->set(strangers_.begin()->second.deadline);
}

void Listener::greet(std::uint64_t id, Frame frame) {
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  const auto hello = decode<Hello>(frame);
  if (preamble[0] == Hello::expected_magic) {
    if (preamble[1] == wire_version && hello) return consider(id, *hello);
    strangers_.at(id).connection->send(encode(Welcome{.refusal = "the wire versions differ"}));
  }
  strangers_.erase(id);
}

void Listener::consider(std::uint64_t id, const Hello& hello) {
  Stranger& stranger = strangers_.at(id);
  const Welcome welcome{.refusal = handlers_.check(hello, *stranger.connection)};
  if (welcome.refusal == not_yet_known) {
    stranger.hello = hello;
    return;
  }
  ConnectionPtr connection = std::move(strangers_.extract(id).mapped().connection);
  connection->send(encode(welcome));
  if (welcome.refusal.empty()) handlers_.on_link(hello, std::move(connection));
}

void Listener::reconsider() {
  for (const auto& [id, stranger] : std::map(strangers_)) {
    if (stranger.hello) consider(id, *stranger.hello);
  }
}

}  // namespace tutti::control
