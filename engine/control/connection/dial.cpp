#include "control/connection/dial.hpp"

#include <cerrno>
#include <utility>

#include "control/connection/frame_reader.hpp"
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

DialResult no_frame(const FrameReader& link, const os::Endpoint& endpoint) {
  if (const std::optional<int> error = link.end()) return unreachable(*error, endpoint);
  return {Outcome::timed_out, "no answer " + os::describe_route(endpoint)};
}

/// Finishes TLS with the listener's Answer, and appends what is to be sent to `records`. Returns
/// the failure, if any. A refusal here is not authenticated, so it only shows that the listener is
/// not of this job.
std::optional<DialResult> read_answer(Frame frame, os::Tls& tls, Bytes& records) {
  const Preamble preamble = decode<Preamble>(frame).value_or(Preamble{});
  if (preamble[0] == Answer::expected_magic && preamble[1] != wire_version)
    return DialResult{Outcome::refused, "it " + versions_differ(preamble[1], "this process"), true};
  const auto answer = decode<Answer>(frame);
  if (!answer || answer->magic != Answer::expected_magic)
    return DialResult{Outcome::unreachable, not_tutti, true};
  if (answer->refusal == wrong_address) return DialResult{Outcome::refused, wrong_address, true};
  Frame input = answer->records;
  if (tls.handshake(input, records) != os::Tls::Progress::done)
    return DialResult{Outcome::refused, secrets_differ, true};
  return {};
}

DialResult read_welcome(Frame frame, FrameReader& link) {
  const auto welcome = decode<Welcome>(frame);
  if (!welcome) return {Outcome::unreachable, not_tutti, true};
  if (!welcome->refusal.empty()) return {Outcome::refused, welcome->refusal};
  if (!welcome->keeps_tls) link.connection().exchange_tls(nullptr);
  return {.connection = link.release()};
}

core::Task report(core::TaskOf<DialResult> attempt, Connector::Handler handler) {
  DialResult result = co_await attempt;
  handler(std::move(result));
}

}  // namespace

core::TaskOf<DialResult> dial(TaskRunner& runner, os::Endpoint endpoint, Hello hello, Secret secret,
                              DialOptions options) {
  std::unique_ptr<os::Tls> tls = make_tls(os::Tls::Role::client, secret);
  Greeting greeting{.job = hello.job};
  if (Frame nothing; tls->handshake(nothing, greeting.records) != os::Tls::Progress::waiting)
    co_return DialResult{Outcome::shortage, no_tls};
  os::UniqueFd socket = os::connect_to(endpoint);
  if (!socket) co_return unreachable(errno, endpoint);
  FrameReader link(runner, FramedConnection::open(runner.reactor(), std::move(socket)),
                   max_greeting);
  // The other side may have accepted the link already, and would take a close for an exit.
  link.reset_on_destruction();
  const os::UniqueFd none;
  link.connection().send(encode(std::move(greeting)),
                         options.attachment != nullptr ? *options.attachment : none);

  const std::optional<Bytes> answer = co_await link.next(options.deadline);
  if (!answer) co_return no_frame(link, endpoint);
  Bytes records;
  if (const auto failure = read_answer(*answer, *tls, records)) co_return *failure;
  hello.leaves_machine = !os::stays_on_machine(link.connection().socket());
  seal(*tls, encode(hello), records);
  link.connection().send(records);
  link.connection().exchange_tls(std::move(tls));

  const std::optional<Bytes> welcome = co_await link.next(options.deadline);
  co_return welcome ? read_welcome(*welcome, link) : no_frame(link, endpoint);
}

Connector::Connector(core::Reactor& reactor, const os::Endpoint& endpoint, const Hello& hello,
                     const Secret& secret, Handler handler)
    : runner_(reactor) {
  runner_.start(report(dial(runner_, endpoint, hello, secret), std::move(handler)));
}

}  // namespace tutti::control
