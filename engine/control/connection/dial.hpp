#pragma once

#include <functional>
#include <string>

#include "control/connection/handshake.hpp"
#include "control/connection/task_runner.hpp"

namespace tutti::control {

struct DialResult {
  enum class Outcome : std::uint8_t {
    connected,
    unreachable,
    timed_out,
    refused,
    shortage,  ///< This process has run out of descriptors, ports or memory.
  };
  Outcome outcome = Outcome::connected;
  std::string problem{};
  /// Nothing listens there, according to that machine or to a firewall.
  bool no_listener = false;
  ConnectionPtr connection{};  ///< Set if it has connected.
};

struct DialOptions {
  core::TimePoint deadline = core::never;
  const os::UniqueFd* attachment = nullptr;  ///< Is passed to a local listener.
};

/// Makes one attempt to open a link, in a task of `runner`.
core::TaskOf<DialResult> dial(TaskRunner& runner, os::Endpoint endpoint, Hello hello, Secret secret,
                              DialOptions options = {});

/// A `dial` for code that is not a task. Destroying it gives up. The handler runs later, at most
/// once, and may destroy it.
class Connector {
 public:
  using Handler = std::function<void(DialResult)>;

  Connector(core::Reactor& reactor, const os::Endpoint& endpoint, const Hello& hello,
            const Secret& secret, Handler handler);

 private:
  TaskRunner runner_;
};

}  // namespace tutti::control
