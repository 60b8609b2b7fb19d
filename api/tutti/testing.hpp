#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "tutti/asio.hpp"
#include "tutti/engine.hpp"

namespace tutti::testing {

struct WorldOptions {
  /// A rank that is frozen is found out after this long.
  Timeout liveness_timeout = std::chrono::seconds(2);
  Timeout op_timeout = std::chrono::seconds(30);
  LogSink log{};
};

/// A job on host memory for a unit test: all its ranks are in this process, each with an engine and
/// its threads. It needs no launcher, opens no port, writes no dump and reads no launcher's
/// variable. A rank that is not one of its own throws `invalid_argument`.
class World {
 public:
  /// Returns once all have joined. `size` is from 1 to 256.
  explicit World(int size, const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Aborts what is still pending.
  ~World();

  [[nodiscard]] int size() const noexcept;
  /// That rank's handle to the group of all. Start works on several, and then `sync()` each.
  [[nodiscard]] Group operator[](int rank) const;
  [[nodiscard]] Engine& engine(int rank) const;

  /// Runs `body` on each rank that is neither killed nor frozen, on its own executor, and returns
  /// when all have ended. The first exception aborts the other ranks and is thrown again here,
  /// unless its rank was killed or frozen. Ranks that are still frozen in their bodies when the
  /// others are done are killed.
  void run(const std::function<net::awaitable<void>(Group)>& body);

  // These are safe from any thread, and from a body.

  /// As SIGKILL: the others get `peer_died`. Its own works fail with `aborted`, and its body is
  /// cancelled.
  void kill(int rank);
  /// As SIGSTOP: its threads stop, and the others get `peer_frozen` after the liveness timeout.
  /// A body that freezes its own rank runs on to its next wait.
  void freeze(int rank);
  /// As SIGCONT.
  void thaw(int rank);

 private:
  class Ranks;
  std::unique_ptr<Ranks> ranks_;
};

}  // namespace tutti::testing
