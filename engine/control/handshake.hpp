#pragma once

// Every link opens with a Hello from the side that dials and a Welcome from the other.

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "control/connection.hpp"
#include "control/roster.hpp"

namespace tutti::control {

/// Covers all wire formats, the host backend's too. Ranks must have the same one.
inline constexpr std::uint32_t wire_version = 1;

enum class Purpose : std::uint8_t { store, control, data, letters };

/// The first two fields of Hello and Welcome keep their places in every version.
struct Hello {
  static constexpr std::uint32_t expected_magic = 0x3f747574;  // "tut?"

  std::uint32_t magic = expected_magic;
  std::uint32_t version = wire_version;
  Purpose purpose = Purpose::store;
  std::uint64_t job = 0;
  std::int32_t from = -1;
  std::int32_t to = -1;
  std::string credential{};  ///< The slot for proving a secret; nothing fills it yet.
};

struct Welcome {
  static constexpr std::uint32_t expected_magic = 0x21747574;  // "tut!"

  std::uint32_t magic = expected_magic;
  std::uint32_t version = wire_version;
  std::string refusal{};  ///< Empty if the link is accepted.
  std::string credential{};
};

void fields(auto& wire, Hello& m) {
  wire(m.magic, m.version, m.purpose, m.job, m.from, m.to, m.credential);
}
void fields(auto& wire, Welcome& m) { wire(m.magic, m.version, m.refusal, m.credential); }

inline constexpr const char* wrong_address = "that address belongs to another job or rank";
inline constexpr const char* evicted_refusal = "the job has evicted this rank";
/// No refusal: the link waits for `Listener::reconsider`.
inline constexpr const char* not_yet_known = "the sender's admission has not arrived";

/// Nothing if `hello` is for `rank` of this job, and from another rank of it or for letters.
std::string check_address(const Roster& roster, const Hello& hello, int rank);

struct DialResult {
  enum class Outcome : std::uint8_t { connected, unreachable, refused };
  Outcome outcome = Outcome::connected;
  std::string problem{};
  bool vacant = false;  ///< The machine has answered, and whoever was dialed is not there.
};

/// One attempt to open a link. Destroying it gives up. The handler runs later, at most once.
class Dial {
 public:
  /// `socket` has begun to connect, or is empty with `errno`.
  Dial(core::Reactor& reactor, os::Descriptor socket, const Hello& hello,
       const std::function<void(const DialResult&)>& handler,
       const os::Descriptor& attachment = {});

  /// The open link, once the handler has been told of it. The caller must `listen` to it at once.
  ConnectionPtr take() { return std::move(connection_); }

 private:
  ConnectionPtr connection_;
  std::unique_ptr<core::Alarm> early_failure_;
};

/// Accepts links. Strangers are dropped, and cost a small buffer for a short time.
class Listener {
 public:
  struct Handlers {
    /// Returns why the link is refused, or nothing.
    std::function<std::string(const Hello&, Connection&)> check;
    std::function<void(const Hello&, ConnectionPtr)> on_link;
    bool takes_attachments = false;
  };

  Listener(core::Reactor& reactor, os::Descriptor socket, Handlers handlers);

  /// Checks again the links that were `not_yet_known`.
  void reconsider();

 private:
  struct Stranger {
    ConnectionPtr connection;
    core::TimePoint deadline;
    std::optional<Hello> hello{};
  };

  void accept();
  void greet(std::uint64_t id, Frame frame);
  void consider(std::uint64_t id, const Hello& hello);

  core::Reactor& reactor_;
  os::Descriptor socket_;
  Handlers handlers_;
  std::unique_ptr<core::Watch> watch_;
  std::unique_ptr<core::Alarm> alarm_;
  std::map<std::uint64_t, Stranger> strangers_;
  std::uint64_t next_id_ = 0;
};

}  // namespace tutti::control
