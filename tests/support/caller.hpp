#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>

#include "control/connection/handshake.hpp"
#include "os/environment.hpp"
#include "os/net/socket.hpp"
#include "support/checks.hpp"

namespace test {

/// What a job of the test's has, if it is given none.
inline tutti::control::Secret default_secret() {
  tutti::control::Secret secret;
  REQUIRE(!tutti::control::find_default_secret(tutti::os::read_variable, secret));
  return secret;
}

/// One end of a connection to or from the test's own ranks, which the test speaks for itself.
class Caller {
 public:
  using Bytes = tutti::control::Bytes;

  explicit Caller(tutti::os::UniqueFd socket) : socket_(std::move(socket)) {}
  /// Tries until something listens there.
  explicit Caller(const tutti::os::Endpoint& endpoint) {
    REQUIRE(eventually([&] {
      socket_ = tutti::os::connect_to(endpoint);
      return socket_ &&
             tutti::os::wait_until_ready(socket_, false, tutti::core::Clock::now() + 1s) &&
             !tutti::os::has_input(socket_);
    }));
  }
  static Caller accept(const tutti::os::UniqueFd& listener) {
    REQUIRE(tutti::os::wait_until_ready(listener, true, tutti::core::Clock::now() + generous));
    return Caller(tutti::os::accept_from(listener));
  }

  void write(std::span<const std::byte> bytes) const { tutti::os::write_some(socket_, bytes); }
  /// As a frame.
  void send(auto message) const { send_frame(tutti::control::encode(message)); }
  void send_frame(const Bytes& frame) const { write(tutti::control::encode(frame)); }

  /// Fewer if the other end hangs up.
  [[nodiscard]] Bytes read(std::size_t size) const {
    Bytes bytes(size);
    std::size_t have = 0;
    while (have < size &&
           tutti::os::wait_until_ready(socket_, true, tutti::core::Clock::now() + generous)) {
      const std::ptrdiff_t moved = tutti::os::read_some(socket_, std::span(bytes).subspan(have));
      if (moved == tutti::os::stream_ended) break;
      have += static_cast<std::size_t>(moved);
    }
    bytes.resize(have);
    return bytes;
  }
  template <class Number>
  [[nodiscard]] Number read_number() const {
    return tutti::control::decode<Number>(read(sizeof(Number))).value_or(0);
  }
  [[nodiscard]] Bytes read_frame() const { return read(read_number<std::uint32_t>()); }
  template <class Message>
  [[nodiscard]] Message receive() const {
    const auto message = tutti::control::decode<Message>(read_frame());
    REQUIRE(message);
    return message.value_or(Message{});
  }

  /// As the side that dials. Returns the Welcome, or the refusal that came in its place. `said`
  /// gets the frames that it sent.
  [[nodiscard]] tutti::control::Welcome open(
      const tutti::control::Hello& hello = {},
      const tutti::control::Secret& secret = default_secret(),
      std::vector<Bytes>* said = nullptr) const {
    using namespace tutti::control;
    const auto tls = make_tls(tutti::os::Tls::Role::client, secret);
    Greeting greeting{.job = hello.job};
    Frame input;
    tls->handshake(input, greeting.records);
    send(greeting);
    const auto answer = receive<Answer>();
    if (!answer.refusal.empty()) return {answer.refusal};
    Bytes records;
    REQUIRE(tls->handshake(input = answer.records, records) == tutti::os::Tls::Progress::done);
    seal(*tls, encode(hello), records);
    send_frame(records);
    if (said != nullptr) *said = {encode(greeting), records};
    return decode<Welcome>(unseal(*tls, read_frame()).value_or(Bytes())).value_or(Welcome{"bad"});
  }
  /// As the side that listens.
  void let_in() const {
    using namespace tutti::control;
    const auto tls = make_tls(tutti::os::Tls::Role::server, default_secret());
    const auto greeting = receive<Greeting>();
    Frame input = greeting.records;
    Answer answer;
    tls->handshake(input, answer.records);
    send(answer);
    const Bytes rest = read_frame();
    Bytes records;
    REQUIRE(tls->handshake(input = rest, records) == tutti::os::Tls::Progress::done);
    seal(*tls, encode(Welcome{}), records);
    send_frame(records);
  }

  [[nodiscard]] bool is_hung_up_on() const {
    return eventually([&] { return tutti::os::has_input(socket_); }) && read(1).empty();
  }
  [[nodiscard]] bool is_open() const { return !tutti::os::has_input(socket_); }
  void reset() {
    const linger abrupt{1, 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &abrupt, sizeof abrupt);
    socket_ = {};
  }

 private:
  tutti::os::UniqueFd socket_;
};

}  // namespace test
