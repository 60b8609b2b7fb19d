#include "control/connection/handshake.hpp"

#include <cerrno>
#include <utility>

#include "os/net/interfaces.hpp"

namespace tutti::control {
namespace {

using Outcome = DialResult::Outcome;

constexpr const char* not_tutti = "what answers there is not tutti";
constexpr const char* no_tls =
    "OpenSSL cannot start TLS 1.3; free some memory, or allow AES-128-GCM and P-256 in its "
    "configuration";

DialResult unreachable(int error, const os::Endpoint& endpoint) {
  if (os::is_shortage(error)) return {Outcome::shortage, os::describe_errno(error)};
  DialResult result{Outcome::unreachable, not_tutti, true};
  if (error != EMSGSIZE) {
    result.problem = error == 0 ? "it closed the connection" : os::describe_errno(error);
    result.no_listener =
        error == 0 || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
  }
  if (!endpoint.is_loopback()) result.problem += ", " + os::describe_route(endpoint);
  return result;
}

/// The dialer's side of the handshake.
struct ClientHandshake {
  /// Returns nothing while the Welcome is still to come.
  std::optional<DialResult> read(Frame frame, FramedConnection& connection) {
    if (tls) return read_answer(frame, connection);
    const auto welcome = decode<Welcome>(frame);
    if (!welcome) return DialResult{Outcome::unreachable, not_tutti, true};
    if (!welcome->keeps_tls) connection.exchange_tls(nullptr);
    return DialResult{welcome->refusal.empty() ? Outcome::connected : Outcome::refused,
                      welcome->refusal};
  }

  // A refusal here is not authenticated, so it only shows that the listener is not of this job.
  std::optional<DialResult> read_answer(Frame frame, FramedConnection& connection) {
    const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
    if (preamble[0] == Answer::expected_magic && preamble[1] != wire_version) {
      return DialResult{Outcome::refused, "it " + versions_differ(preamble[1], "this process"),
                        true};
    }
    const auto answer = decode<Answer>(frame);
    if (!answer || answer->magic != Answer::expected_magic)
      return DialResult{Outcome::unreachable, not_tutti, true};
    if (answer->refusal == wrong_address) return DialResult{Outcome::refused, wrong_address, true};
    Frame input = answer->records;
    Bytes records;
    if (tls->handshake(input, records) != os::Tls::Progress::done)
      return DialResult{Outcome::refused, secrets_differ, true};
    hello.leaves_machine = !os::stays_on_machine(connection.socket());
    seal(*tls, encode(hello), records);
    connection.send(records);
    connection.exchange_tls(std::move(tls));
    return {};
  }

  Hello hello;
  std::unique_ptr<os::Tls> tls;  ///< Until the connection has it.
};

}  // namespace

std::string versions_differ(std::uint32_t theirs, const char* us) {
  return core::format(
      "speaks wire version {} and {} {}; use one tutti release for all ranks and for the `tutti` "
      "command",
      theirs, us, wire_version);
}

std::unique_ptr<os::Tls> make_tls(os::Tls::Role role, const Secret& secret) {
  return std::make_unique<os::Tls>(role, secret.derive_key("TLS"));
}

std::string check_address(const PeerTable& peer_table, const Hello& hello, int rank) {
  if (hello.job != peer_table.job || hello.to != rank || hello.from == rank ||
      (hello.from < 0 && hello.type != LinkType::direct)) {
    return wrong_address;
  }
  return hello.from < std::ssize(peer_table.peers) ? "" : not_yet_known;
}

Connector::Connector(core::Reactor& reactor, const os::Endpoint& endpoint, Hello hello,
                     const Secret& secret, const Handler& handler, const os::UniqueFd& attachment) {
  const auto on_end = [handler, endpoint](int error) { handler(unreachable(error, endpoint)); };
  const auto handshake = std::make_shared<ClientHandshake>(
      ClientHandshake{hello, make_tls(os::Tls::Role::client, secret)});
  Greeting greeting{.job = hello.job};
  Frame nothing;
  const bool has_tls =
      handshake->tls->handshake(nothing, greeting.records) == os::Tls::Progress::waiting;
  os::UniqueFd socket = has_tls ? os::connect_to(endpoint) : os::UniqueFd();
  if (!socket) {
    const DialResult result =
        has_tls ? unreachable(errno, endpoint) : DialResult{Outcome::shortage, no_tls};
    early_failure_ = reactor.make_timer([handler, result] { handler(result); });
    early_failure_->post();
    return;
  }
  connection_ = FramedConnection::open(reactor, std::move(socket));
  const auto on_frame = [handler, handshake, &connection = *connection_](Frame frame) {
    if (const auto result = handshake->read(frame, connection)) handler(*result);
  };
  connection_->listen({on_frame, on_end, max_greeting});
  connection_->send(encode(std::move(greeting)), attachment);
}

}  // namespace tutti::control
