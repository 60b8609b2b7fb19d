#include "control/handshake.hpp"

#include <cerrno>
#include <utility>

#include "os/interfaces.hpp"

namespace tutti::control {
namespace {

using Outcome = DialResult::Outcome;

constexpr const char* not_tutti = "what answers there is not tutti";

DialResult unreachable(int error, const os::Endpoint& endpoint) {
  if (os::is_shortage(error)) return {Outcome::shortage, os::describe_errno(error)};
  DialResult result{Outcome::unreachable, not_tutti, true};
  if (error != EMSGSIZE) {
    result.problem = error == 0 ? "it closed the connection" : os::describe_errno(error);
    result.vacant = error == 0 || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
  }
  if (!endpoint.is_loopback()) result.problem += ", " + os::describe_route(endpoint);
  return result;
}

/// The dialer's side of the opening.
struct Opening {
  /// Nothing, if it has answered a challenge and the Welcome is still to come.
  std::optional<DialResult> read(Frame frame, Connection& connection) {
    const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
    if (preamble[0] == Welcome::expected_magic && preamble[1] != wire_version) {
      return DialResult{Outcome::refused, "it " + versions_differ(preamble[1], "this process"),
                        true};
    }
    const auto welcome = decode<Welcome>(frame);
    if (!welcome || welcome->magic != Welcome::expected_magic) {
      return DialResult{Outcome::unreachable, not_tutti, true};
    }
    if (welcome->challenge.empty()) return judge(*welcome);
    if (!secret || !challenge.empty()) return DialResult{Outcome::unreachable, not_tutti, true};
    challenge = welcome->challenge;
    connection.send(
        encode(secret.sign(encode(Transcript{Transcript::Side::dialer, hello, challenge}))));
    return {};
  }

  // An answer that is not proven counts only as a sign that this is not the job.
  [[nodiscard]] DialResult judge(const Welcome& welcome) const {
    const std::string& refusal = welcome.refusal;
    if (refusal == wrong_address) return {Outcome::refused, refusal, true};
    const Transcript said{Transcript::Side::listener, hello, challenge, refusal};
    if (secret ? !secret.has_signed(encode(said), welcome.proof)
               : refusal == secrets_differ(false, true)) {
      const bool listener_has_one = !secret || !challenge.empty();
      return {Outcome::refused, secrets_differ(static_cast<bool>(secret), listener_has_one), true};
    }
    return {refusal.empty() ? Outcome::connected : Outcome::refused, refusal};
  }

  Hello hello;
  Secret secret;
  std::string challenge{};
};

}  // namespace

std::string versions_differ(std::uint32_t theirs, const char* us) {
  return core::text("speaks wire version ", theirs, " and ", us, " ", wire_version,
                    "; use one tutti release for all ranks and for the `tutti` command");
}

std::string secrets_differ(bool dialer_has_one, bool listener_has_one) {
  const char* fact = "it has another secret than this process";
  if (!dialer_has_one) fact = "it has a secret, and this process has none";
  if (!listener_has_one) fact = "it has no secret, and this process has one";
  return core::text(
      fact, "; copy ~/.tutti-secret to each machine, or give all of a job the same TUTTI_SECRET");
}

std::string check_address(const Roster& roster, const Hello& hello, int rank) {
  if (hello.job != roster.job || hello.to != rank || hello.from == rank ||
      (hello.from < 0 && hello.purpose != Purpose::letters)) {
    return wrong_address;
  }
  return hello.from < std::ssize(roster.cards) ? "" : not_yet_known;
}

Dial::Dial(core::Reactor& reactor, const os::Endpoint& endpoint, Hello hello, const Secret& secret,
           const Handler& handler, const os::Descriptor& attachment) {
  const auto on_end = [handler, endpoint](int error) { handler(unreachable(error, endpoint)); };
  os::Descriptor socket = os::connect_to(endpoint);
  if (!socket) {
    early_failure_ = reactor.make_alarm([on_end, error = errno] { on_end(error); });
    early_failure_->ring();
    return;
  }
  if (secret) hello.challenge = make_nonce();
  connection_ = Connection::open(reactor, std::move(socket));
  const auto on_frame = [handler, opening = std::make_shared<Opening>(Opening{hello, secret}),
                         &connection = *connection_](Frame frame) {
    if (const auto result = opening->read(frame, connection)) handler(*result);
  };
  connection_->listen({on_frame, on_end, max_greeting});
  connection_->send(encode(hello), attachment);
}

}  // namespace tutti::control
