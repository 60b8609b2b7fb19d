#pragma once

// Every link opens with four frames, which carry a TLS 1.3 handshake on the job's secret:
//
//   dialer    a Greeting, with the ClientHello
//   listener  an Answer, with the rest of its handshake, or with a refusal
//   dialer    the rest of its handshake, and a sealed Hello
//   listener  a sealed Welcome
//
// The Welcome says whether the link keeps TLS. One that stays within a machine goes on without.
// `dial` and the Listener run the two sides.

#include <cstdint>
#include <string>

#include "control/connection/framed_connection.hpp"
#include "control/launch/secret.hpp"
#include "control/protocol/peer_table.hpp"

namespace tutti::control {

/// Covers all wire formats, the host backend's too. Ranks must have the same one.
inline constexpr std::uint32_t wire_version = 5;
/// The longest frame before a link is open.
inline constexpr std::size_t max_greeting = 1024;

enum class LinkType : std::uint8_t { store, control, data, direct, peer_table, exit_watch };

// These rules let any two releases refuse each other, and so must never change: each side's first
// frame has at most `max_greeting` bytes and starts with a Preamble, a Greeting's job comes next,
// and the dialer sends no more until it is answered.

/// The magic number and the version.
using Preamble = std::array<std::uint32_t, 2>;

struct Greeting {
  static constexpr std::uint32_t expected_magic = 0x3f747574;  // "tut?"

  std::uint32_t magic = expected_magic;
  std::uint32_t version = wire_version;
  std::uint64_t job = 0;  ///< As the Hello's.
  Bytes records{};
};

struct Answer {
  static constexpr std::uint32_t expected_magic = 0x21747574;  // "tut!"

  std::uint32_t magic = expected_magic;
  std::uint32_t version = wire_version;
  std::string refusal{};  ///< Not authenticated.
  Bytes records{};
};

struct Hello {
  LinkType type = LinkType::store;
  std::uint64_t job = 0;  ///< For a store, its token, or 0 for any.
  std::int32_t from = -1;
  std::int32_t to = -1;
  std::uint32_t epoch = 0;      ///< For a data link: how many of the pair's have failed before.
  bool may_be_plain = false;    ///< For a data link: both ranks have turned encryption off.
  bool leaves_machine = false;  ///< As the dialer sees it. Set by `dial`.
};

struct Welcome {
  std::string refusal{};  ///< Empty if the link is accepted.
  bool keeps_tls = false;
};

void fields(auto& wire, Greeting& m) { wire(m.magic, m.version, m.job, m.records); }
void fields(auto& wire, Answer& m) { wire(m.magic, m.version, m.refusal, m.records); }
void fields(auto& wire, Hello& m) {
  wire(m.job, m.type, m.from, m.to, m.epoch, m.may_be_plain, m.leaves_machine);
}
void fields(auto& wire, Welcome& m) { wire(m.refusal, m.keeps_tls); }

std::unique_ptr<os::Tls> make_tls(os::Tls::Role role, const Secret& secret);

inline constexpr const char* wrong_address = "that address belongs to another job or rank";
inline constexpr const char* secrets_differ =
    "it has another secret than this process; copy ~/.tutti-secret to each machine, or give all of "
    "a job the same TUTTI_SECRET";
inline constexpr const char* evicted_refusal = "the job has evicted this rank";
inline constexpr const char* cut_off_refusal = "it was cut off from most of the job, and gave up";
/// Not a refusal: the link is held until `Listener::reconsider`.
inline constexpr const char* not_yet_known = "the news that the sender acts on has not arrived";

/// Text to follow the name of a process whose wire version is `theirs`. `us` names this process.
std::string versions_differ(std::uint32_t theirs, const char* us);

/// Returns why `hello` is refused, or an empty string. It must be addressed to `rank` of this job,
/// and come from another of its ranks; only a direct link may come from outside the job.
std::string check_address(const PeerTable& peer_table, const Hello& hello, int rank);

}  // namespace tutti::control
